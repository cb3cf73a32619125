"""Adversarial patches on optical flow, and the defenses against them.

Arrays are channels-last. Images are float32 RGB in [0, 1]. Flow is (u, v) = (right, down) in pixels.
Positions and sizes are (row, column).
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxflow import attack, data, defenses, evaluation, networks, runs
    from jaxflow.defenses import Pipeline
    from jaxflow.errors import InputError
    from jaxflow.networks import load_network

__all__ = ["InputError", "Pipeline", "attack", "data", "defenses", "evaluation", "load_network", "networks", "runs"]

_HOMES = {"InputError": "errors", "Pipeline": "defenses", "load_network": "networks"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `jaxflow --help` does not wait for JAX.
    if name not in __all__:
        raise AttributeError(f"module 'jaxflow' has no attribute {name!r}")
    module = importlib.import_module(f"jaxflow.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module
