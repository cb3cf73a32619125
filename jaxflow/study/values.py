"""From the text or the object that a user gives for an option to a hashable value."""

import ast
import collections
import functools
import itertools
import os
import re
from collections.abc import Mapping
from typing import Any

from jaxflow import defenses
from jaxflow.defenses.pipeline import StaticFunction
from jaxflow.descriptions.names import DEFENSES, OPTIONS, PARTS, is_parameter, parameter_name
from jaxflow.descriptions.options import Given, Part, literal, split
from jaxflow.errors import InputError, check_choice
from jaxflow.networks import CLASSICAL, NETWORKS
from jaxflow.threats import THREATS


class Parser:
    """Parses the options of one call, and gives each object among them a label of its own."""

    def __init__(self) -> None:
        self._objects: dict[str, list[Given]] = collections.defaultdict(list)

    def parse(self, name: str, value: Any) -> tuple[str, Any]:
        part, dot, parameter = name.partition(".")
        name = parameter_name(part, parameter) if dot and part in PARTS else name
        if is_parameter(name):  # Its type is known only once the network or the defense is.
            return name, self._labelled(name, literal(value))
        check_choice("option", name, OPTIONS)
        if name == "network":
            return name, self._part(name, value)
        if name in PARTS:
            return name, tuple(self._part(name, item) for item in _items(value) or map(str, OPTIONS[name].default))
        if OPTIONS[name].kind is tuple and isinstance(value, Mapping):
            return name, tuple(Given(str(label), item) for label, item in value.items())
        if OPTIONS[name].kind is tuple:
            return name, tuple(self._labelled(name, item) for item in _items(value))
        return name, self._labelled(name, OPTIONS[name].parse(value))

    def _part(self, name: str, value: Any) -> Part:
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        value, parameters = value.func if isinstance(value, StaticFunction) else value, {}
        if isinstance(value, str) and (call := re.fullmatch(r"((?:.*:)?\w+)\((.*)\)", value.strip())):
            value, parameters = call[1], _keywords(value, call[2])
        elif type(value) is functools.partial and not value.args and all(map(is_plain, value.keywords.values())):
            value, parameters = value.func, value.keywords
        built_in = THREATS if name == "threat" else {known: getattr(defenses, known) for known in DEFENSES}
        value = next((known for known, function in built_in.items() if value is function), value)
        if name == "network" and isinstance(value, str) and value in CLASSICAL:
            value = CLASSICAL[value]
        if not (value is None or isinstance(value, str) or callable(value)):
            raise InputError(f"The {name} must be a name or a callable, not {type(value).__name__}.")
        labelled = tuple((key, self._labelled(key, item)) for key, item in parameters.items())
        return Part(self._labelled(name, "none" if value is None else value), labelled)

    def _labelled(self, name: str, value: Any) -> Any:
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        if is_plain(value):
            return value
        known = self._objects[name]
        if not any(value is given.value for given in known):
            networks = (NETWORKS | CLASSICAL).items()
            label = next((key for key, kind in networks if type(value) is kind or value is kind), None)
            label = label or getattr(value, "label", None) or getattr(value, "__name__", type(value).__name__)
            labels = itertools.chain([str(label)], (f"{label} {number}" for number in itertools.count(2)))
            taken = {"none", *(["patch", *THREATS] if name == "threat" else DEFENSES), *map(str, known)}
            known.append(Given(next(label for label in labels if label not in taken), value))
        return next(given for given in known if value is given.value)


def is_plain(value: Any) -> bool:
    """Whether a value can stand in a table and in a record as it is."""
    return all(map(is_plain, value)) if type(value) is tuple else isinstance(value, str | int | float | None)


def unwrapped(value: Any) -> Any:
    return value.value if isinstance(value, Given) else value


def as_json(value: Any) -> Any:
    """A value as a work folder records it: as its flag would give it, and an object as <label>."""
    if isinstance(value, Part):
        arguments = ", ".join(f"{name}={as_json(item)!r}" for name, item in value.parameters)
        return as_json(value.source) + f"({arguments})" * bool(arguments)
    if isinstance(value, dict):
        return {name: as_json(item) for name, item in value.items()}
    return list(map(as_json, value)) if isinstance(value, list | tuple) else value if is_plain(value) else f"<{value}>"


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return split(value)
    if value is None:
        return []
    return list(value) if type(value) in (list, tuple) else [value]


def _keywords(text: str, arguments: str) -> dict[str, Any]:
    try:
        call: Any = ast.parse(f"_({arguments})", mode="eval").body
        if not call.args and all(keyword.arg for keyword in call.keywords):
            return {keyword.arg: literal(ast.unparse(keyword.value)) for keyword in call.keywords}
    except (SyntaxError, ValueError, AttributeError):
        pass
    raise InputError(f"Cannot read the parameters of {text!r}. Give them by name, as in rough(tau=0.1, mode='soft').")
