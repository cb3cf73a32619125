"""Layers of options, each of which overrides the one before: presets, and then the caller's own.

A layer sets options, and axes of the two grids of a sweep. An axis is a list of points, and a point sets some options.
"""

import dataclasses
import itertools
import os
import runpy
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxflow.descriptions.options import split
from jaxflow.errors import InputError
from jaxflow.study.values import Parser

type Point = dict[str, Any]
type Axis = list[Point]
GRIDS = ("grid", "eval_grid")


@dataclasses.dataclass(frozen=True)
class Layer:
    values: Point = dataclasses.field(default_factory=dict)
    grids: dict[str, list[Axis]] = dataclasses.field(default_factory=lambda: {name: [] for name in GRIDS})

    def under(self, later: "Layer") -> "Layer":
        """An option that the later layer sets or varies leaves this one's axes.

        Options that varied with it keep the values that they had beside the chosen ones, or else their defaults.
        """
        grids = {}
        for name, axes in self.grids.items():
            # `defense` alone names the attacks; the defenses that they are scored against stay.
            fixed = {f: value for f, value in later.values.items() if (name, f) != ("eval_grid", "defense")}
            narrowed = [[{f: p[f] for f in p if f not in fixed} for p in axis if _agree(p, fixed)] for axis in axes]
            grids[name] = [_distinct(axis) for axis in narrowed if any(axis)]
            for axis in later.grids[name]:
                grids[name] = _with_axis(grids[name], axis)
        return Layer(self.values | later.values, grids)


def layer_from(settings: Mapping[str, Any], parser: Parser) -> Layer:
    grids = {name: [_axis(parser, *axis) for axis in (settings.get(name) or {}).items()] for name in GRIDS}
    return Layer(dict(parser.parse(name, value) for name, value in settings.items() if name not in GRIDS), grids)


def read_preset(preset: Any, parser: Parser, descendants: Sequence[Path] = ()) -> Layer:
    """A mapping, or a Python file whose `get_config()` returns one. A file's `base` names a preset to build on."""
    if not isinstance(preset, str | os.PathLike):
        return layer_from(dict(preset), parser)
    if (path := Path(preset).expanduser()).resolve() in descendants:
        raise InputError(f"The preset {path} is its own base.")
    if not path.is_file():
        raise InputError(f"The preset {path} is not a file. Those of the manual are in the repository's configs.")
    try:
        settings = dict(runpy.run_path(str(path))["get_config"]())
        base = os.fspath(settings.pop("base", None) or "")
        layer = layer_from(settings, parser)
    except InputError as error:
        raise InputError(f"In the preset {path}: {error}") from error
    except Exception as error:  # It is the user's code.
        raise InputError(f"Cannot load the preset {path}: {error!r}.\nIt must define get_config().") from error
    return read_preset(path.parent / base, parser, [*descendants, path.resolve()]).under(layer) if base else layer


def varied(axes: Sequence[Axis]) -> set[str]:
    return {name for axis in axes for point in axis for name in point}


def points(axes: Sequence[Axis]) -> list[Point]:
    return [{k: v for point in chosen for k, v in point.items()} for chosen in itertools.product(*axes)]


def _axis(parser: Parser, joined: str, values: Any) -> Axis:
    """`joined` is an option, or several joined by "+" that vary together. In text, so are their values."""
    names = joined.split("+")
    rows = split(values) if isinstance(values, str) else list(values) if isinstance(values, Iterable) else []
    rows = [[row] if len(names) == 1 else split(row, "+") if isinstance(row, str) else row for row in rows]
    if not rows or any(len(row) != len(names) for row in rows):
        raise InputError(f"The axis {joined} needs values, each with one part for each of its options.")
    return _distinct(dict(map(parser.parse, names, row)) for row in rows)


def _agree(first: Point, second: Point) -> bool:
    return all(first[name] == second[name] for name in first.keys() & second.keys())


def _with_axis(axes: list[Axis], new: Axis) -> list[Axis]:
    """The new axis takes the place of those that share an option with it."""
    places = [place for place, axis in enumerate(axes) if varied([axis]) & varied([new])]
    for place in places:
        new = [joined for p in new for joined in [old | p for old in axes[place] if _agree(old, p)] or [p]]
    others = [axis for place, axis in enumerate(axes) if place not in places]
    others.insert(min(places, default=len(axes)), _distinct(new))
    return others


def _distinct(axis: Iterable[Point]) -> Axis:
    return list({frozenset(point.items()): point for point in axis}.values())
