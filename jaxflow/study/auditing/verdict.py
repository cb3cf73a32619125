"""From errors on the same pairs to plain words. A difference counts only if its 95 % interval leaves out 0."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxflow.evaluation.statistics import estimate

type Values = Sequence[float] | np.ndarray  # one for each pair

MIN_PAIRS = 5  # with fewer, a bootstrap is sure of whatever it sees
_NEGLIGIBLE = 0.02  # of the larger mean
_RUINOUS_COST, _SMALL_COST = 5, 1.25  # factors on the clean error
_BYPASS = 2  # the factor by which an attack raises the defended pipeline's clean error


class Errors(NamedTuple):
    """Of one pipeline, where the scene is visible."""

    clean: np.ndarray
    worst: np.ndarray  # under the attack that was chosen on other pairs
    attacked: Mapping[str, np.ndarray]  # under each patch


def compare(first: Values, second: Values) -> int:
    """1 if the first is surely larger, −1 if it is surely smaller, else 0."""
    pairs = np.column_stack([first, second])
    interval = estimate(pairs[None, :, 0] - pairs[None, :, 1]).interval if len(pairs) >= MIN_PAIRS else None
    if not interval or np.ptp(pairs.mean(0)) <= _NEGLIGIBLE * pairs.mean(0).max():
        return 0
    return int(interval[0] > 0) - int(interval[1] < 0)


def verdict(defended: Errors, undefended: Errors, attack: str = "patch") -> tuple[str, str]:
    """The word and its reason, which calls each attack a patch or a threat."""
    if len(defended.clean) < MIN_PAIRS:
        return "cannot tell", f"A verdict needs at least {MIN_PAIRS} pairs."
    clean, worst_case = defended.clean.mean(), compare(defended.worst, undefended.worst)
    if clean > _RUINOUS_COST * undefended.clean.mean():
        return "harms", f"The defense makes the clean error more than {_RUINOUS_COST} times worse."
    if worst_case > 0:
        return "harms", "The defense raises the worst error."
    strongest_first = sorted(defended.attacked, key=lambda name: -defended.attacked[name].mean())
    for name in strongest_first:
        if compare(defended.attacked[name], _BYPASS * defended.clean) > 0:
            return "bypassed", f'The {attack} "{name}" more than doubles the clean error of the defended network.'
    if defended.attacked[strongest_first[0]].mean() > _BYPASS * clean:
        return "cannot tell", f'The {attack} "{strongest_first[0]}" may double the clean error. Give more pairs.'
    if worst_case == 0:
        return "cannot tell", "The worst error does not surely differ with the defense."
    if clean > _SMALL_COST * undefended.clean.mean():
        return (
            "cannot tell",
            f"The worst error is lower, but the clean one is over {_SMALL_COST} times as high.",
        )
    return "helps", "The defense lowers the worst error at a small cost, and no attack got through it."


def beaten(errors: Mapping[str, np.ndarray], optimised: Sequence[str], others: Sequence[str]) -> list[str]:
    """Those of the other patches that surely do more harm than the best of the optimised ones."""
    best = max(optimised, key=lambda name: errors[name].mean())
    return [name for name in others if name in errors and compare(errors[name], errors[best]) > 0]
