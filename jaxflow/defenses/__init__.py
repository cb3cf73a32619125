"""Defenses as pure functions from an image to an image, with the gradients that an attacker would use."""

from jaxflow.defenses.inpainting import ilp, ilp_mask
from jaxflow.defenses.pipeline import Pipeline
from jaxflow.defenses.smoothing import lgs

__all__ = ["Pipeline", "ilp", "ilp_mask", "lgs"]
