"""From the command line to a command, and from an error to a message."""

import importlib
import logging
import os
import re
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags

from jaxflow.cli.commands import COMMANDS
from jaxflow.cli.config import Layer, config_from, layer_from, parse_axis, read_preset
from jaxflow.cli.fields import FIELDS, OPTIONS, SWITCH
from jaxflow.errors import InputError, check_choice

_FLAGS = {name: f"config.{name}" for name in FIELDS} | {name: name for name in OPTIONS}
_AXIS = re.compile(r"--(grid|eval_grid)\.([^=]*)=?(.*)", re.DOTALL)
_GRID_HELP = {
    "grid.FIELD=A,B": "Train with each of these values. Join fields that vary together with +, and their values too.",
    "eval_grid.FIELD=A,B": "Score with each of these values. Without one for defense: none,lgs,ilp.",
}


def run() -> None:
    """The console script."""
    sys.exit(main(sys.argv[1:]))


def run_preset(preset: Path) -> None:
    """For the scripts of experiments, which share their finished work through one store."""
    own = [f"--config={preset}", f"--workdir=work/{preset.stem}", "--store=work/store"]
    sys.exit(main(["sweep", *own, *sys.argv[1:]]))


def main(arguments: Sequence[str]) -> int:
    try:
        if not arguments or arguments[0] in ("-h", "--help", "help"):
            print(_overview())
            return 0
        name, *rest = arguments
        check_choice("command", name, COMMANDS)
        if {"-h", "--help"} & set(rest):
            print(_help(name))
        else:
            _execute(name, rest)
    except (InputError, OSError, flags.Error) as error:
        print(f"jaxflow: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interruption:
        print("jaxflow: interrupted. Run the same command to go on.", file=sys.stderr)
        return 128 + next(iter(interruption.args), signal.SIGINT)  # the shell's status for the signal
    return 0


def _registry(name: str) -> flags.FlagValues:
    registry, shown = flags.FlagValues(), COMMANDS[name].defaults
    flags.DEFINE_string("workdir", COMMANDS[name].workdir, "The folder for the results.", registry)
    meaning = "A preset: a Python file that sets fields. A later one overrides it, and so do flags."
    flags.DEFINE_multi_string("config", None, meaning, registry)
    for field, (parser, default, meaning) in (FIELDS | OPTIONS).items():
        if parser is SWITCH:
            flags.DEFINE_bool(_FLAGS[field], shown.get(field, default), meaning, registry)
        else:
            flags.DEFINE(
                parser, _FLAGS[field], shown.get(field, default), meaning, registry, flags.ArgumentSerializer()
            )
    return registry


def _execute(name: str, arguments: Sequence[str]) -> None:
    command, registry = COMMANDS[name], _registry(name)
    axes = [match for match in map(_AXIS.fullmatch, arguments) if match and command.grids]
    try:
        _, *operands = registry([name, *(a for a in arguments if a not in {axis[0] for axis in axes})])
    except flags.UnrecognizedFlagError as error:
        check_choice("option", f"--{error.flagname}", [f"--{flag}" for flag in _own_flags(name)])
        raise
    if operands and not command.operands:
        raise InputError(f"Unexpected argument {operands[0]!r}. Options look like --config.NAME=VALUE.")
    if foreign := [option for option in OPTIONS if registry[option].present and option not in command.options]:
        raise InputError(f"{name} has no option --{foreign[0]}. See `jaxflow {name} --help`.")
    if not registry.workdir and not registry.dry_run:
        raise InputError(f"{name} needs --workdir=DIR, the folder for its results.")

    layer = layer_from(command.defaults)
    for preset in registry.config or ():
        layer = layer.under(read_preset(Path(preset).expanduser()))
    layer = layer.under(
        Layer({field: registry[flag].value for field, flag in _FLAGS.items() if registry[flag].present})
    )
    for axis in axes:
        layer = layer.under(Layer({}, Layer().grids | {axis[1]: [parse_axis(axis[2], axis[3])]}))
    if any(layer.grids.values()) and not command.grids:
        raise InputError(f"The preset has a grid, which {name} does not run. Use `jaxflow sweep`.")
    config = config_from(layer)

    logging.basicConfig(format="%(levelname)s: %(message)s")  # before a library's import sets its own
    if not sys.stderr.isatty():  # a job's log would get ten lines a second
        os.environ.setdefault("TQDM_MININTERVAL", "30")
    from jaxflow.cli.process import running  # JAX and tqdm are imported only now

    with running(config):
        module = importlib.import_module(f"jaxflow.cli.{name}")
        module.run(config, Path(registry.workdir or ".").expanduser(), *operands)


def _own_flags(name: str) -> list[str]:
    command = COMMANDS[name]
    return ["workdir", *["config"] * bool(command.fields), *map(_FLAGS.__getitem__, command.options + command.fields)]


def _overview() -> str:
    lines = [f"  {name:<10}{command.summary}" for name, command in COMMANDS.items()]
    return "\n".join(["Usage: jaxflow COMMAND [OPTIONS]", "", *lines, "", "See `jaxflow COMMAND --help`."])


def _help(name: str) -> str:
    def usage_of(flag: Any) -> str:
        return flag.name if flag.default is None else f"{flag.name}={flag.default_unparsed}"

    command, registry = COMMANDS[name], _registry(name)
    meanings = {usage_of(registry[flag]): registry[flag].help for flag in _own_flags(name)}
    options = [f"  --{u}\n      {meaning}" for u, meaning in ((_GRID_HELP if command.grids else {}) | meanings).items()]
    usage = f"Usage: jaxflow {name} [OPTIONS] {command.operands}".rstrip()
    return "\n".join([usage, "", command.summary, "", "Example:", f"  {command.example}", "", "Options:", *options])
