"""From a call's flat options to typed descriptions. An option that the caller gave and nothing read is refused."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxflow.defaults import PROTOCOLS
from jaxflow.defenses import Pipeline
from jaxflow.descriptions.components import Network, Run
from jaxflow.descriptions.names import (
    DEFENSE_OPTIONS,
    EXECUTION,
    OPTIONS,
    PAPER_OPTIONS,
    PARTS,
    is_parameter,
    parameter_name,
)
from jaxflow.descriptions.options import Option, Part, field_values, options_of
from jaxflow.errors import InputError, check_choice
from jaxflow.study.inputs import Inputs
from jaxflow.study.presets import GRIDS, Layer, Point, layer_from, read_preset, varied
from jaxflow.study.values import Parser, as_json

_DEFAULTS = {name: option.default for name, option in OPTIONS.items() if not is_parameter(name)}
_PATCH_OPTIONS = ("patch_size", "patch_count", "square_patch", "patched_frames")  # which reach per-pair patches too


class Call:
    """One call of the library. Its options and parts override its presets, and those override the `defaults`."""

    def __init__(self, command: str, preset: Any, options: Point, defaults: Point | None = None, **parts: Any) -> None:
        self.command, self.inputs, parser = command, Inputs(), Parser()
        presets = [defaults or {}, *(preset if isinstance(preset, list | tuple) else [preset] if preset else [])]
        arguments = {name: part for name, part in parts.items() if part is not None} | options
        if isinstance(pipeline := arguments.get("network"), Pipeline):
            if pipeline.defense is not None and "defense" in arguments:
                raise InputError("The pipeline has a defense already. Give its network alone, or leave out `defense`.")
            arguments["network"] = pipeline.network
            presets.append({name: getattr(pipeline, name) for name in ("defense", "pad_first", "straight_through")})
        merged, own = Layer(), layer_from(arguments, parser)
        for layer in [*(read_preset(one, parser) for one in presets), own]:
            merged = merged.under(layer)
        if any(merged.grids.values()) and command != "sweep":
            raise InputError(f"There is a grid, which {command} does not run. Use `jaxflow sweep`.")
        self.given = [*(("", name) for name in own.values), *((g, n) for g in GRIDS for n in varied(own.grids[g]))]
        self.read: set[tuple[str, str]] = set()  # options, each with the grid that set it, if one did
        self.idle: dict[Any, Point] = {}  # for each description, the values that it had no use for
        self.grids, self.options = merged.grids, Options(self, [("", merged.values)])

    def derived(self, command: str, values: Point) -> "Call":
        """A call of another command on the same inputs. Its values are parsed already, and may go unused."""
        call = copy.copy(self)
        call.command, call.given, call.read, call.idle = command, [], set(), {}
        call.options = Options(call, [("", values)])
        return call

    def refuse_unread(self) -> None:
        for grid, name in (given for given in self.given if given not in self.read):
            remedy = "Remove it, or change the options that it depends on."
            if grid == "eval_grid" and name in options_of(Run):
                remedy = "If it is to decide the training, vary it in grid."
            elif not grid and any(name in varied(axes) for axes in self.grids.values()):
                remedy = "A grid varies it too. Remove one of the two."
            what = f"{grid}.{name}" if grid else name
            raise InputError(f"{what} would have no effect: nothing in this call of {self.command} reads it.\n{remedy}")

    def record(self) -> Point:
        """The options that decide the results, as a work folder keeps them."""
        names = sorted({name for _, name in self.read} - EXECUTION.keys())
        return as_json({name: self.options.get(name) for name in names} | self.grids)


class Options(dict):
    """The value of every option at one point of a call's grids. Later layers override earlier ones."""

    def __init__(self, call: Call, layers: Sequence[tuple[str, Point]]) -> None:
        self.call, self.layers, self.sources, values = call, layers, dict[str, str](), dict[str, Any]()
        for place, (source, layer) in enumerate(layers):
            values |= layer
            self.sources |= dict.fromkeys(layer, source)
            for kind in (k for k in PARTS if k in layer and not any(k in later for _, later in layers[place + 1 :])):
                inline = {parameter_name(kind, name): value for name, value in _single(layer[kind]).parameters}
                values |= inline
                self.sources |= dict.fromkeys(inline, "inline")
        self.defaults = _DEFAULTS | dict(PROTOCOLS[values.get("protocol", "wacv")].defaults)
        implied = {"attack": "paper"} if any(values.get(name, False) is not False for name in PAPER_OPTIONS) else {}
        super().__init__(self.defaults | implied | values)

    def overridden(self, source: str, values: Point) -> "Options":
        return Options(self.call, [*self.layers, (source, values)])

    def for_each(self, kind: str) -> list["Options"]:
        """`defense` and `threat` may name several. In each of the returned options, this one names one."""

        def naming(one: Part) -> list[tuple[str, Point]]:
            return [(name, layer | {kind: (one,)} if kind in layer else layer) for name, layer in self.layers]

        return [Options(self.call, naming(one)) for one in self[kind]]

    def take(self, name: str) -> Any:
        """An option's value, which counts as read from now on."""
        self.call.read.add((self.sources.get(name, ""), name))
        return self.get(name)

    def describe[Described](self, kind: type[Described], **fixed: Any) -> Described:
        """Make a description. An option that does not act in it keeps its default, so it tells nothing apart."""
        idle = {}

        def read(name: str, option: Option | None, default: Any) -> Any:
            if option and not self._acts(option):
                idle[name] = self[name]
                return self.defaults[name]
            if option and option.kind is Part:
                return self._part(name)
            if option and self.sources.get(name) == "inline":
                return option.parse(self.take(name))
            return self.take(name) if option else self.get(name, default)

        description = kind(**field_values(kind, read, **fixed))
        self.call.idle.setdefault(description, idle)
        return description

    def _acts(self, option: Option) -> bool:
        if option.name in PAPER_OPTIONS and self["attack"] != "paper":
            return False
        return not option.when or bool(option.when(self))

    def _part(self, kind: str) -> Part:
        """The network, the defense or the threat, with a value for each of its parameters."""
        part = _single(self.take(kind))
        defaults, values = self.call.inputs.parameters(kind, part), {}
        known = list(options_of(Network))[1:] if kind == "network" and part.built_in else defaults
        for name, _ in part.parameters:
            check_choice(f"parameter of {part.source}", name, known)
        for name, default in defaults.items():
            value = self.take(flat := parameter_name(kind, name))
            if flat not in self.sources:
                value = self.take(name) if kind == "threat" and part.built_in and name in _PATCH_OPTIONS else default
            values[name] = DEFENSE_OPTIONS[name].parse(value) if kind == "defense" and part.built_in else value
        return dataclasses.replace(part, parameters=tuple(values.items()))


def _single(parts: Any) -> Part:
    return parts if isinstance(parts, Part) else parts[0]
