"""What may be done to frames.

A universal patch is a `Threat`, whose parameters are trained. Every other threat is a function
`threat(pipeline, frames, key, **parameters)` that returns the attacked frames, and where the scene is visible.
"""

from collections.abc import Callable

from jaxflow.threats.black_box import black_box_patch
from jaxflow.threats.corruptions import CORRUPTIONS
from jaxflow.threats.noise import add_noise
from jaxflow.threats.norm_attacks import l2, linf
from jaxflow.threats.optimised_patch import worst_patch
from jaxflow.threats.patch import PatchThreat, posed
from jaxflow.threats.published import cospgd, fgsm, pcfa, pgd
from jaxflow.threats.threat import Perturbation, Threat

_ATTACKS: tuple[Callable, ...] = (linf, l2, worst_patch, black_box_patch, fgsm, pgd, cospgd, pcfa)
THREATS: dict[str, Callable] = {attack.__name__: attack for attack in _ATTACKS} | CORRUPTIONS
globals().update(CORRUPTIONS)

__all__ = ["CORRUPTIONS", "THREATS", "PatchThreat", "Perturbation", "Threat", "add_noise", "posed"]
__all__ += ["black_box_patch", "cospgd", "fgsm", "l2", "linf", "pcfa", "pgd", "worst_patch"]
