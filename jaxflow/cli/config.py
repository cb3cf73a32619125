"""The config, from layers that each override the one before: the command's defaults, presets, and flags.

A layer sets fields, and axes of the two grids of a sweep. An axis is a list of points, and a point sets some fields.
"""

import csv
import dataclasses
import itertools
import json
import os
import runpy
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from jaxflow import defaults
from jaxflow.cli.fields import DEFENSE_PARAMETERS, FIELDS, OPTIONS
from jaxflow.errors import InputError, check_choice

Point: TypeAlias = dict[str, Any]
Axis: TypeAlias = list[Point]
GRIDS = ("grid", "eval_grid")
_ALL = FIELDS | OPTIONS


@dataclasses.dataclass
class Layer:
    values: Point = dataclasses.field(default_factory=dict)
    grids: dict[str, list[Axis]] = dataclasses.field(default_factory=lambda: {name: [] for name in GRIDS})

    def under(self, later: "Layer") -> "Layer":
        """A field that the later layer sets or varies leaves this one's axes.

        Fields that varied with it keep the values that they had beside the chosen ones, or else their defaults.
        """
        grids = {}
        for name, axes in self.grids.items():
            # `defense` alone names the attacks; the defenses that they are scored against stay.
            fixed = {f: value for f, value in later.values.items() if (name, f) != ("eval_grid", "defense")}
            narrowed = [[{f: p[f] for f in p if f not in fixed} for p in axis if _agree(p, fixed)] for axis in axes]
            grids[name] = [distinct(axis) for axis in narrowed if any(axis)]
            for axis in later.grids[name]:
                grids[name] = _with_axis(grids[name], axis)
        return Layer(self.values | later.values, grids)


def varied(axes: Sequence[Axis]) -> set[str]:
    return {field for axis in axes for point in axis for field in point}


def _agree(first: Point, second: Point) -> bool:
    return all(first[field] == second[field] for field in first.keys() & second.keys())


def _with_axis(axes: list[Axis], new: Axis) -> list[Axis]:
    """In the place of the axes that share a field with it."""
    places = [place for place, axis in enumerate(axes) if varied([axis]) & varied([new])]
    for place in places:
        new = [joined for p in new for joined in [old | p for old in axes[place] if _agree(old, p)] or [p]]
    others = [axis for place, axis in enumerate(axes) if place not in places]
    others.insert(min(places, default=len(axes)), distinct(new))
    return others


def parse(name: str, value: Any) -> Any:
    check_choice("field", name, _ALL)
    if value is None and _ALL[name].default is None:
        return None
    try:
        return _ALL[name].parser.parse(os.fspath(value) if isinstance(value, Path) else value)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} cannot be {value!r}: {error}.") from error


def parse_axis(names: str, values: str | Iterable[Any]) -> Axis:
    """`names` is a field, or several joined by "+" that vary together. On a command line, so are their values."""
    fields = names.split("+")
    for field in fields:
        check_choice("field", field, FIELDS)
    rows: list[Any]
    if isinstance(values, str):
        rows = [text.split("+", len(fields) - 1) for text in next(csv.reader([" ".join(values.splitlines())]), [])]
    else:
        rows = [value if len(fields) > 1 else [value] for value in values]
    if not rows or any(len(row) != len(fields) for row in rows):
        raise InputError(f"The axis {names} needs values, each with one part for each of its fields.")
    return distinct({field: parse(field, value) for field, value in zip(fields, row, strict=True)} for row in rows)


def layer_from(settings: Mapping[str, Any]) -> Layer:
    values = {name: parse(name, value) for name, value in settings.items() if name not in GRIDS}
    return Layer(values, {name: [parse_axis(*axis) for axis in settings.get(name, {}).items()] for name in GRIDS})


def read_preset(path: Path, descendants: Sequence[Path] = ()) -> Layer:
    """A Python file whose `get_config()` returns a ConfigDict or a dict. `base` names a preset that it builds on."""
    if path.resolve() in descendants:
        raise InputError(f"The preset {path} is its own base.")
    if not path.is_file():
        raise InputError(
            f"The preset {path} is not a file. Those of the manual are in the repository's folder configs."
        )
    try:
        settings = dict(runpy.run_path(str(path))["get_config"]())
        base = os.fspath(settings.pop("base", None) or "")
        layer = layer_from(settings)
    except InputError as error:
        raise InputError(f"In the preset {path}: {error}") from error
    except Exception as error:  # It is the user's code.
        raise InputError(f"Cannot load the preset {path}: {error!r}.\nIt must define get_config().") from error
    return read_preset(path.parent / base, [*descendants, path.resolve()]).under(layer) if base else layer


def config_from(layer: Layer) -> ConfigDict:
    """Every field and option, both grids, and in `given` the names of the fields that are not at a default."""
    protocol = layer.values.get("protocol", FIELDS["protocol"].default)
    check_choice("protocol", protocol, defaults.PROTOCOLS)
    values: Point = _DEFAULTS | (defaults.RANJAN if protocol == "ranjan" else {}) | layer.values
    values["defense"] = values["defense"] or ["none"]
    for defense in values["defense"]:
        if not is_outside(defense):
            check_choice("defense", defense, DEFENSE_PARAMETERS)
    return ConfigDict(values | layer.grids | {"given": tuple(layer.values)}).lock()


def is_outside(name: str) -> bool:
    """Whether a defense or a network is the user's own."""
    return ":" in name


def variant(config: ConfigDict, **changes: Any) -> ConfigDict:
    """The config with other values. A change of the protocol changes the defaults with it."""
    return config_from(Layer({name: config[name] for name in config.given} | changes, {g: config[g] for g in GRIDS}))


def points(axes: Sequence[Axis]) -> list[Point]:
    return [{k: v for point in chosen for k, v in point.items()} for chosen in itertools.product(*axes)]


def identity(values: Any) -> str:
    """A hashable stand-in for fields, whose values may be lists."""
    return json.dumps(values, sort_keys=True)


def distinct(items: Iterable[Point]) -> list[Point]:
    return list({identity(item): item for item in items}.values())


_DEFAULTS = {name: parse(name, field.default) for name, field in _ALL.items()}
