"""Defenses as pure functions from an image to an image, with the gradients that an attacker would use."""

from jaxflow.defenses.entropy import jedi, jedi_mask
from jaxflow.defenses.examples import jpeg, median
from jaxflow.defenses.inpainting import ilp, ilp_mask
from jaxflow.defenses.known_mask import oracle
from jaxflow.defenses.pipeline import Pipeline
from jaxflow.defenses.smoothing import lgs
from jaxflow.defenses.wrapping import on_host

__all__ = ["Pipeline", "ilp", "ilp_mask", "jedi", "jedi_mask", "jpeg", "lgs", "median", "on_host", "oracle"]
