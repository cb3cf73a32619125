"""Running attacks: devices, the training loop, checkpoints, the store and the work folder."""

from jaxflow.runs import process
from jaxflow.runs.training import TrainedPatch, train_patches

__all__ = ["TrainedPatch", "process", "train_patches"]
