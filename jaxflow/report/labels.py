"""Naming results by the config fields that tell them apart."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from jaxflow.runs.results import Fields

DEFENSE_LEVELS = (
    "block_size",
    "overlap",
    "threshold",
    "smoothing",
    "scale",
    "pixel_threshold",
    "radius",
    "jpeg_quality",
    "median_size",
)


def show(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ("x" if all(isinstance(part, int) for part in value) else ",").join(map(show, value))
    return "" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def file_stem(text: str) -> str:
    return re.sub(r"[^a-z0-9_-]+", "-", text.lower()).strip("-")[-120:]


def describe(fields: Fields, names: Iterable[str]) -> str:
    return ", ".join(f"{name}={show(fields[name])}" for name in names if show(fields.get(name)))


def values_of(fields: Fields, names: Iterable[str]) -> tuple[str, ...]:
    return tuple(show(fields.get(name)) for name in names)


def column_fields(rows: Sequence[Fields], always: Sequence[str], kept: Sequence[str] = ()) -> list[str]:
    """The columns of a table: `always`, then `kept` where they vary, then whatever else tells the rows apart."""
    return list(dict.fromkeys([*always, *telling_fields(rows, first=[*always, *kept])]))


def telling_fields(rows: Sequence[Fields], first: Sequence[str] = ()) -> list[str]:
    """The fields that vary, but for those that follow from others: a network's weights, say.

    Those of `first` come first, and are kept whenever they vary.
    """
    chosen: list[str] = []
    kinds = 1
    for name in dict.fromkeys([*first, *(name for row in rows for name in row)]):
        if len({show(row[name]) for row in rows if name in row}) > 1:
            with_it = len({values_of(row, [*chosen, name]) for row in rows})
            if with_it > kinds or name in first:
                chosen, kinds = [*chosen, name], with_it
    return chosen
