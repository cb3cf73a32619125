"""Patches, their placement, and the step that trains them."""

from jaxflow.attack.optimizers import Setting
from jaxflow.attack.patch import checkerboard, disc_patch, load_patch, random_patch, save_patch, stripes
from jaxflow.attack.physical import Physical
from jaxflow.attack.placement import Placement
from jaxflow.attack.recipe import Attack

__all__ = [
    "Attack",
    "Physical",
    "Placement",
    "Setting",
    "checkerboard",
    "disc_patch",
    "load_patch",
    "random_patch",
    "save_patch",
    "stripes",
]
