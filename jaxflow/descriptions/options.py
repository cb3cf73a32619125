"""An option is a field of a description. Its flag, parser, help, store key and label all derive from its one line."""

import ast
import dataclasses
import math
import os
import re
import types
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, get_args

from jaxflow.errors import InputError, check_choice

Pair = tuple[int, int]
_TRUTH = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


@dataclasses.dataclass(frozen=True, eq=False)
class Given:
    """A Python object in the place of a name. No other object for the same option has its label."""

    label: str
    value: Any

    def __str__(self) -> str:
        return self.label


@dataclasses.dataclass(frozen=True)
class Part:
    """A network, defense or threat: a built-in name, FILE.py:NAME, MODULE:NAME or an object, with its parameters."""

    source: str | Given
    parameters: tuple[tuple[str, Any], ...] = ()

    def __str__(self) -> str:
        return str(self.source)

    @property
    def built_in(self) -> bool:
        return isinstance(self.source, str) and ":" not in self.source


class Option(NamedTuple):
    default: Any
    help: str
    limits: tuple[float, float] = (0, math.inf)
    choices: Collection[str] = ()
    when: Callable[[Mapping[str, Any]], object] | None = None  # whether it acts, given the other options
    name: str = ""  # by default, that of its field
    kind: Any = str  # its field's annotation

    def parse(self, value: Any) -> Any:
        """Convert text or a Python value to the option's type. Objects pass where the type allows them."""
        kinds = get_args(self.kind) if isinstance(self.kind, types.UnionType) else (self.kind,)
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        if types.NoneType in kinds and (value is None or (isinstance(value, str) and value.lower() in ("", "none"))):
            return None
        if object in kinds and not isinstance(value, str):
            return value
        if Pair in kinds:
            value = ",".join(map(str, value)) if isinstance(value, tuple | list) else value
            if match := re.fullmatch(r"[(\[]?\s*(\d{1,9})\s*[,x×/]\s*(\d{1,9})\s*[)\]]?", str(value).strip()):
                return int(match[1]), int(match[2])
            raise InputError(f"{self.name} cannot be {value!r}: give two whole numbers, such as 192x640 or 3/8.")
        if bool in kinds:
            check_choice(f"value of {self.name}", str(value).lower(), _TRUTH)
            return _TRUTH[str(value).lower()]
        if int in kinds or float in kinds:
            return self._number(value, int if int in kinds else float)
        check_choice(self.name, str(value), self.choices or [str(value)])
        return str(value)

    def _number(self, value: Any, kind: type) -> float:
        try:
            number = kind(str(value))
        except ValueError:
            number = math.nan
        if not self.limits[0] <= number <= min(self.limits[1], 1e30):
            wanted = f"{'whole ' * (kind is int)}number from {self.limits[0]:.10g} to {self.limits[1]:.10g}"
            raise InputError(f"{self.name} cannot be {value!r}: give a {wanted}.")
        return number


def option(default: Any, help: str, limits: tuple[float, float] = (0, math.inf), **rules: Any) -> Any:
    """Declare a field of a description as an option. `rules` are further fields of `Option`."""
    return dataclasses.field(default=default, metadata={"option": Option(default, help, limits, **rules)})


def nested(description: type) -> Any:
    """Declare a field that is a description itself."""
    return dataclasses.field(default_factory=description)


def option_of(field: dataclasses.Field) -> Option | None:
    found = field.metadata.get("option")
    return found and found._replace(name=found.name or field.name, kind=field.type)


def options_of(*descriptions: Any) -> dict[str, Option]:
    """The options of these classes and of the descriptions within them, by name."""
    options = {}
    for field in (field for description in descriptions for field in dataclasses.fields(description)):
        if found := option_of(field):
            options[found.name] = found
        elif dataclasses.is_dataclass(field.type):
            options |= options_of(field.type)
    return options


def field_values(kind: Any, read: Callable[[str, Option | None, Any], Any], **fixed: Any) -> dict[str, Any]:
    """The arguments that make a description. `read(name, option, default)` gives each one that is not fixed."""
    for field in (field for field in dataclasses.fields(kind) if field.name not in fixed):
        if (found := option_of(field)) or not isinstance(field.default_factory, type):
            fixed[field.name] = read((found or field).name, found, field.default)
        else:
            fixed[field.name] = field.default_factory(**field_values(field.default_factory, read))
    return fixed


def split(text: str, separator: str = ",") -> list[str]:
    """Split at the separators that stand outside parentheses and double quotes."""
    pieces = re.findall(rf'(?:"[^"]*"|\((?:[^()]|\([^()]*\))*\)|[^{separator}])+', text)
    return [re.sub(r'^"([^"]*)"$', r"\1", piece.strip()) for piece in pieces]


def literal(value: Any) -> Any:
    """Read text as a Python number, string, tuple, truth value or None, or as a fraction. The rest stays as it is."""
    if type(value) is str and (fraction := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?/ ?([1-9]\d{0,8})", value)):
        return float(fraction[1]) / int(fraction[2])
    try:
        value = ast.literal_eval({"true": "True", "false": "False"}.get(value, value)) if type(value) is str else value
    except (ValueError, SyntaxError, TypeError):
        return value
    return tuple(value) if isinstance(value, list) else value
