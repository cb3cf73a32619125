"""Running attacks: the training loop and the work folder."""

from jaxflow.runs.training import TrainedPatch, train_patches

__all__ = ["TrainedPatch", "train_patches"]
