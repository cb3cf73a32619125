"""The order of a user's frames, and the gaps between them, as far as their names tell."""

import itertools
import logging
import re
import statistics
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

from jaxflow.errors import InputError

_log = logging.getLogger(__name__)
_NUMBER = re.compile(r"([0-9]+(?:\.[0-9]+)?)")
_NANOSECOND_DIGITS = 9
_JITTER = Fraction(1, 2)  # of the usual step, by which a time stamp may be early or late


def sequences(frames: Sequence[Path]) -> list[list[Path]]:
    """Put naturally sorted frames in the order of time, and split them at each gap.

    The first number in which the names differ is the time, if no two frames share it.
    """
    # Text and numbers take turns in each name.
    names = [_NUMBER.split(path.stem.lower()) for path in frames]
    if len(frames) < 2 or all(len(name) == 1 for name in names):
        return [list(frames)]
    columns = list(zip(*names, strict=False))
    place = next((place for place, column in enumerate(columns) if len(set(column)) > 1), 0)
    times = _times(columns[place], frames) if place % 2 else []
    if len(set(times)) < len(frames):
        return [_by_several_numbers(frames, names)]
    ordered = [path for _, path in sorted(zip(times, frames, strict=True))]
    return _split_at_gaps(ordered, _steps(times))


def _times(numbers: Sequence[str], frames: Sequence[Path]) -> list[Fraction]:
    """What follows a point is a decimal fraction, or a count without padding, as in SECONDS.NANOSECONDS."""
    wholes, tails = zip(*(number.partition(".")[::2] for number in numbers), strict=True)
    width = max(map(len, tails))
    decimal = [Fraction(number) for number in numbers]
    counted = [int(whole) + Fraction(int(tail or 0), 10**width) for whole, tail in zip(wholes, tails, strict=True)]
    longer = [tail for tail in tails if len(tail) > 1]
    if width > _NANOSECOND_DIGITS or not all(tails) or any(tail.startswith("0") for tail in longer):
        return decimal
    if width == _NANOSECOND_DIGITS or any(tail.endswith("0") for tail in longer):
        return counted
    by_decimal, by_count = (sorted(range(len(frames)), key=times.__getitem__) for times in (decimal, counted))
    if by_decimal == by_count or _is_even(decimal):
        return counted if _is_even(counted) else decimal
    if _is_even(counted):
        return counted
    first, second = next((frames[a], frames[b]) for a, b in zip(by_decimal, by_count, strict=True) if a != b)
    raise InputError(
        f"{first} comes before {second.name} if the names are decimals, and after it if they are two counts.\n"
        "Rename the frames so that their numbers have one length."
    )


def _by_several_numbers(frames: Sequence[Path], names: list[list[str]]) -> list[Path]:
    """Names such as dates, which must differ in their numbers alone."""
    keys = [[Fraction(number) for number in name[1::2]] for name in names]
    order = sorted(range(len(frames)), key=keys.__getitem__)
    for a, b in itertools.pairwise(order):
        if names[a][::2] != names[b][::2] or keys[a] == keys[b]:
            raise InputError(
                f"{frames[a]} and {frames[b].name} are not named as frames of one sequence.\n"
                "Move the other images away, or choose the frames by a pattern, as in frames:DIR/left_*.png."
            )
    if len({key[-1] for key in keys}) < len(keys):
        a, b = next((a, b) for a, b in itertools.pairwise(order) if keys[a][:-1] != keys[b][:-1])
        _log.warning(
            "%s is paired with %s. If they are of two sequences, choose one by a pattern, as in frames:DIR/left_*.png.",
            *(frames[a], frames[b].name),
        )
    return [frames[place] for place in order]


def _split_at_gaps(frames: Sequence[Path], steps: list[Fraction]) -> list[list[Path]]:
    """A step is a gap if most others agree on a shorter one. Otherwise the frames may have been picked by hand."""
    usual = statistics.median_low(steps)
    gaps = [place + 1 for place, step in enumerate(steps) if step > (1 + _JITTER) * usual]
    if not gaps:
        return [list(frames)]
    before, after = frames[gaps[0] - 1], frames[gaps[0]].name
    if 2 * sum(abs(step - usual) <= _JITTER * usual for step in steps) <= len(steps):
        _log.warning("The frames are unevenly numbered, and are paired as they come: %s with %s.", before, after)
        return [list(frames)]
    _log.warning("No pair spans the %d gaps in the frames' numbers, such as from %s to %s.", len(gaps), before, after)
    return [list(frames[start:end]) for start, end in itertools.pairwise([0, *gaps, len(frames)])]


def _steps(times: Sequence[Fraction]) -> list[Fraction]:
    return [later - earlier for earlier, later in itertools.pairwise(sorted(times))]


def _is_even(times: Sequence[Fraction]) -> bool:
    steps = _steps(times)
    return max(steps) <= (1 + _JITTER) * min(steps)
