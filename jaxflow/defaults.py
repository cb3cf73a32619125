"""The papers' settings, and those of the demo."""

from collections.abc import Mapping
from typing import Any, NamedTuple

BLOCK_SIZE, OVERLAP, THRESHOLD = 16, 8, 0.15
ILP_SCALE, ILP_PIXEL_THRESHOLD, TELEA_RADIUS = 15.0, 0.5, 5


class Protocol(NamedTuple):
    citation: str
    measure: str  # by which the strongest setting is selected
    defaults: Mapping[str, Any]  # those that differ from the descriptions' own


_RANJAN = {
    **{"convention": "ranjan", "size": (384, 1280), "crop": (256, 256), "augment": True, "start": "random"},
    **{"patch_size": 51, "max_angle": 5.0, "max_zoom": 0.025, "max_brightness": 0.05, "margin": True},
    **{"optimizer": "pgd", "learning_rate": 500.0, "max_step": 2.0, "box": "clip"},  # their update halves its 1000
    **{"steps": 4000, "updates": 2, "loss_on_patch": True, "keep_pose": True, "attack": "paper"},
}
PROTOCOLS = {
    "wacv": Protocol("Scheurer et al., WACV 2024", "robustness_epe", {}),
    "ranjan": Protocol("Ranjan et al., ICCV 2019", "attacked_epe", _RANJAN),
}

# The feature loss as a setting of the paper's attack. docs/results.md has what it was compared with.
STRONG = {"distance": "features", "optimizer": "mifgsm", "learning_rate": 0.1, "box": "clip", "start": "random"}

PAPER_DEFENSES, HARDENED_MINI = "none,lgs,ilp", "flownetc-mini-hardened"
DEMO: dict[str, Any] = {"network": "flownetc_mini", "defense": f"{PAPER_DEFENSES},{HARDENED_MINI}", "patch": "random"}
DEMO |= {"patch_size": 32, "steps": 300, "train_data": "procedural:1", "eval_data": "procedural:2,32"}

# The standard suite. Cards can be compared only as long as these stay as they are.
STANDARD_PATCHES_ACROSS = 4  # A patch spans a quarter of the frames' shorter side.
STANDARD_STEPS, STANDARD_PATCH_GRADIENTS, STANDARD_FLOWS, STANDARD_SEVERITY = 500, 100, 1000, 3
STANDARD_NOISE = {"linf": {"epsilon": 8 / 255, "gradients": 20}, "l2": {"epsilon": 0.005, "gradients": 20}}
