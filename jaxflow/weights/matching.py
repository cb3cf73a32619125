"""Finding a module's weights among a checkpoint's tensors, which may hold several sets under different prefixes."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
from flax import nnx

from jaxflow.errors import check_choice
from jaxflow.weights.checkpoint import USUAL_KEYS, Tensors
from jaxflow.weights.fill import KeyLayout, parameters

_PROFILER_COUNTS = ("total_ops", "total_params")  # thop leaves them in every layer of a model that it has measured


@dataclasses.dataclass(frozen=True)
class Match:
    """How well the tensors under one prefix suit a module in one key layout."""

    prefix: str  # empty, or with a final dot
    layout: KeyLayout
    weights: Tensors  # those that the module reads, without the prefix
    faults: list[str]

    @property
    def name(self) -> str:
        return self.prefix.removesuffix(".") or "top"

    def equals(self, other: "Match") -> bool:
        return all(map(np.array_equal, self.weights.values(), other.weights.values()))


def find_matches(module: nnx.Module, layouts: Sequence[KeyLayout], tensors: Tensors) -> list[Match]:
    """Every set of tensors that fits, the likeliest first. If none fits, the nearest one, with its faults."""
    matches = []
    for layout in layouts:
        shapes = {key: parameter.stored_shape for key, parameter in parameters(module, layout)}
        # Any whole set holds the first key. The last one finds the nearest set if the first is what it lacks.
        first, *_, last = shapes
        prefixes = [key.removesuffix(end) for key in tensors for end in (first, last) if key.endswith(f".{end}")]
        for prefix in dict.fromkeys(["", *prefixes]):
            weights = {key: tensors[prefix + key] for key in shapes if prefix + key in tensors}
            faults = [
                f"{prefix}{key} has shape {list(weights[key].shape)}, not {list(shape)}"
                if key in weights
                else f"{prefix}{key} is missing"
                for key, shape in shapes.items()
                if key not in weights or weights[key].shape != shape
            ]
            matches.append(Match(prefix, layout, weights, faults))
    fitting = sorted((match for match in matches if not match.faults), key=_unusual)
    return fitting or [min(matches, key=lambda match: len(match.faults))]


def _unusual(match: Match) -> tuple[bool, int, int]:
    """Orders sets by their prefixes: the trained weights come before a moving average of them."""
    outermost = match.prefix.partition(".")[0]
    usual = ("", *USUAL_KEYS)
    averaged = bool(re.search(r"(?<![a-z])(ema|swa)(?![a-z])", match.prefix.lower()))
    return averaged, usual.index(outermost) if outermost in usual else len(usual), match.prefix.count(".")


def choose(matches: Sequence[Match], name: str | None) -> Match:
    """The set with that name, or else the likeliest."""
    if name is None:
        return matches[0]
    check_choice("set of weights", name, names := [match.name for match in matches])
    return matches[names.index(name)]


def surplus(match: Match, matches: Sequence[Match], tensors: Tensors, unused: str) -> list[str]:
    """The keys under a set's prefix that nothing explains. `unused` is a pattern for those that are known."""
    within = tuple(other.prefix for other in matches if len(other.prefix) > len(match.prefix))
    return [
        key
        for key, tensor in tensors.items()
        if key.startswith(match.prefix) and not key.startswith(within)
        if (own := key.removeprefix(match.prefix)) not in match.weights and not (unused and re.match(unused, own))
        if not key.endswith(_PROFILER_COUNTS) and (tensor.ndim or tensor.dtype.kind not in "iub")  # not a counter
    ]
