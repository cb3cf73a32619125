"""Adversarial patches on optical flow, and the defenses against them.

Arrays are channels-last. Images are float32 RGB in [0, 1]. Flow is (u, v) = (right, down) in pixels.
Positions and sizes are (row, column).
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxflow import attack, data, defenses, evaluation, networks, runs, study, threats
    from jaxflow.defenses import Pipeline
    from jaxflow.errors import InputError
    from jaxflow.networks import load_network
    from jaxflow.study import audit, demo, estimate_flow, evaluate, harden, load_results, sweep, train_patch
    from jaxflow.study.flow import check_weights, show_flow
    from jaxflow.study.patches import paste_patch, print_patch

__all__ = ["attack", "data", "defenses", "evaluation", "networks", "runs", "study", "threats"]
_PACKAGES = tuple(__all__)
__all__ += ["InputError", "Pipeline", "audit", "demo", "evaluate", "load_network", "sweep", "train_patch"]
__all__ += ["check_weights", "estimate_flow", "harden", "load_results", "paste_patch", "print_patch", "show_flow"]
_HOMES = {"InputError": "errors", "Pipeline": "defenses", "load_network": "networks"}  # the rest is in `study`


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `jaxflow --help` does not wait for JAX.
    if name not in __all__:
        raise AttributeError(f"module 'jaxflow' has no attribute {name!r}")
    if name in _PACKAGES:
        return importlib.import_module(f"jaxflow.{name}")
    return getattr(importlib.import_module(f"jaxflow.{_HOMES.get(name, 'study')}"), name)
