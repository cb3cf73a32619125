"""Losses, optimizers, and the step that trains a threat's parameters."""

from jaxflow.descriptions import Attack, Physical, Placement, Setting
from jaxflow.threats.patch_files import load_patch, save_patch
from jaxflow.threats.patterns import checkerboard, random_patch

__all__ = ["Attack", "Physical", "Placement", "Setting", "checkerboard", "load_patch", "random_patch", "save_patch"]
