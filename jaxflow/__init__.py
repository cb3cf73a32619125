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
    from jaxflow.study import *  # noqa: F403

_PACKAGES = ("attack", "data", "defenses", "evaluation", "networks", "runs", "study", "threats")
_CALLS = ("train_patch", "evaluate", "sweep", "audit", "demo", "load_results")
_TOOLS = ("estimate_flow", "show_flow", "paste_patch", "print_patch", "check_weights")
_HOMES = {"InputError": "errors", "Pipeline": "defenses", "load_network": "networks"}
_HOMES |= dict.fromkeys(_CALLS + _TOOLS, "study")
__all__ = [*_PACKAGES, *_HOMES]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `jaxflow --help` does not wait for JAX.
    if name not in __all__:
        raise AttributeError(f"module 'jaxflow' has no attribute {name!r}")
    module = importlib.import_module(f"jaxflow.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module
