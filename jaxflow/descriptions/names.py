"""The flat names under which users set the descriptions' fields, and under which tables and the store show them."""

import ast
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxflow import defaults
from jaxflow.descriptions.components import (
    CommandOptions,
    Evaluation,
    Execution,
    Hardening,
    NamedThreat,
    Network,
    Run,
    Setting,
)
from jaxflow.descriptions.options import Given, Option, Part, option_of, options_of

DEFENSES = ("lgs", "ilp", "jpeg", "median", "jedi", "oracle")
PARTS = ("network", "defense", "threat")


def _defense_options() -> Iterator[tuple[str, Option]]:
    """Each keyword parameter of a built-in defense is an option, and the comment on its line is its help.

    They are read from the source, because importing the defenses would make `--help` wait for JAX.
    """
    for path in sorted(Path(defaults.__file__).with_name("defenses").glob("*.py")):
        source = path.read_text("utf-8")
        for node in ast.parse(source).body if any(f"def {name}(" in source for name in DEFENSES) else ():
            if isinstance(node, ast.FunctionDef) and node.name in DEFENSES:
                for argument, expression in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True):
                    if expression and (default := eval(ast.unparse(expression), {"defaults": defaults})) is not None:
                        meaning = source.splitlines()[argument.lineno - 1].partition("# ")[2]
                        yield argument.arg, Option(default, meaning, name=argument.arg, kind=type(default))


DEFENSE_OPTIONS = dict(_defense_options())
EXECUTION = options_of(Execution)
OPTIONS = DEFENSE_OPTIONS | options_of(Run, Evaluation, NamedThreat, CommandOptions) | EXECUTION
# The options of the paper's attack, which jaxflow's own attacks decide for themselves.
PAPER_OPTIONS = (*options_of(Setting), "distance", "target", "target_scale", "penalty_weight", "straight_through")
HARDENING_DEFAULTS = {name: getattr(Hardening, name) for name in ("steps", "batch", "learning_rate")} | {"budget": 2400}
_BUILT_IN = {"defense": DEFENSE_OPTIONS, "network": [*options_of(Network), "full_gradient", "precision"]}


def parameter_name(part: str, parameter: str) -> str:
    """Such as `defense.tau`. A parameter that a built-in network or defense has goes by its own name alone."""
    return parameter if parameter in _BUILT_IN.get(part, ()) else f"{part}.{parameter}"


def is_parameter(name: str) -> bool:
    return name in DEFENSE_OPTIONS or (name.partition(".")[0] in PARTS and "." in name)


def fields_of(*descriptions: Any) -> dict[str, Any]:
    """The options of the descriptions by their flat names, with labels in the place of objects."""
    fields: dict[str, Any] = {}
    for description in descriptions:
        for field in dataclasses.fields(description):
            value, found = getattr(description, field.name), option_of(field)
            if isinstance(value, Part):
                parameters = {parameter_name(field.name, name): given for name, given in value.parameters}
                fields |= {field.name: value.source} | parameters
            elif found:
                fields.setdefault(found.name, value)
            elif dataclasses.is_dataclass(value):
                fields |= fields_of(value)
    if isinstance(fields.get("network"), Given):
        fields["weights"] = "its own"
    if fields.get("attack", "paper") != "paper":
        fields = {name: value for name, value in fields.items() if name not in PAPER_OPTIONS}
    return {name: value.label if isinstance(value, Given) else value for name, value in fields.items()}
