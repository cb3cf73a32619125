"""From scores on the same pairs to plain words. A difference counts only if its 95 % interval leaves out 0."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from jaxflow.evaluation.statistics import estimate

Values: TypeAlias = Sequence[float | None]  # one for each pair

MIN_PAIRS = 5  # with fewer, a bootstrap is sure of whatever it sees
_NEGLIGIBLE = 0.02  # of the larger mean


def compare(first: Values, second: Values) -> int:
    """1 if the first is surely larger, −1 if it is surely smaller, else 0."""
    pairs = np.array([pair for pair in zip(first, second, strict=True) if None not in pair], float).reshape(-1, 2)
    interval = estimate(pairs[None, :, 0] - pairs[None, :, 1]).interval if len(pairs) >= MIN_PAIRS else None
    if not interval or np.ptp(pairs.mean(0)) <= _NEGLIGIBLE * pairs.mean(0).max():
        return 0
    return int(interval[0] > 0) - int(interval[1] < 0)


def verdict(defended: Mapping[str, Values], undefended: Mapping[str, Values]) -> tuple[str, str]:
    """The word and its reason, from the measures of each pipeline under its worst attack.

    Robustness alone would reward a defense that blinds the network, so the error under attack counts too.
    """
    names = {
        "robustness_epe": "the worst patch moves the flow {}",
        "attacked_epe": "the EPE under that patch is {}",
        "quality_epe": "the clean EPE is {}",
    }
    signs = {measure: compare(defended[measure], undefended[measure]) for measure in names}
    words = {
        "robustness_epe": ("more", "less"),
        "attacked_epe": ("higher", "lower"),
        "quality_epe": ("higher", "lower"),
    }
    reasons = [names[measure].format(words[measure][sign < 0]) for measure, sign in signs.items() if sign]
    reason = f"With the defense, {'; '.join(reasons)}." if reasons else "No measure differs surely on these pairs."
    if len(defended["robustness_epe"]) < MIN_PAIRS:
        return "cannot tell", f"A verdict needs at least {MIN_PAIRS} pairs."
    moved, attacked, clean = signs.values()
    if moved < 0 and attacked <= 0:
        return "helps", reason
    if attacked > 0 or (attacked == 0 and (moved > 0 or clean > 0)):
        return "harms", reason
    return "cannot tell", reason


def beaten(robustness: Mapping[str, Values], optimised: Sequence[str], others: Sequence[str]) -> list[str]:
    """Those of the other patches that surely do more harm than the best of the optimised ones."""
    best = max(optimised, key=lambda name: np.mean(np.array(robustness[name], float)))
    return [name for name in others if compare(robustness[name], robustness[best]) > 0]
