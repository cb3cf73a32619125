"""From the command line to a command, and from an error to a message."""

import logging
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import Any, get_args

from absl import flags

from jaxflow.cli.commands import COMMANDS
from jaxflow.descriptions.names import EXECUTION, OPTIONS
from jaxflow.errors import InputError, check_choice

_AXIS = re.compile(r"--(grid|eval_grid)\.([^=]*)=?(.*)", re.DOTALL)
_PARAMETER = re.compile(r"--config\.((?:network|defense|threat)\.\w+)=(.*)", re.DOTALL)
_PATTERNS = {
    "config.defense.NAME=VALUE": "Set a parameter of the defense, your own too. The same for network and threat.",
    "grid.FIELD=A,B": "Train with each of these values. Join fields that vary together with +, and their values too.",
    "eval_grid.FIELD=A,B": "Score with each of these values. Without one for defense: none,lgs,ilp.",
}


def run() -> None:
    """The console script."""
    sys.exit(main(sys.argv[1:]))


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
    """The command's flags. Their values stay text, which the library parses."""
    registry, options = flags.FlagValues(), COMMANDS[name].options
    if name != "weights":
        flags.DEFINE_string("workdir", "work/demo" if name == "demo" else None, "The folder for the results.", registry)
    meaning = "A preset: a Python file that sets fields. A later one overrides it, and so do flags."
    flags.DEFINE_multi_string("config", None, meaning, registry)
    if name == "sweep":
        flags.DEFINE_bool("dry_run", None, "List the runs, and stop.", registry)
    for option in map(COMMANDS[name].option, dict.fromkeys(options)):
        define: Any = flags.DEFINE_bool if bool in (option.kind, *get_args(option.kind)) else flags.DEFINE_string
        meaning = option.help + f" One of {', '.join(option.choices)}." * bool(option.choices)
        define(option.name if option.name in EXECUTION else f"config.{option.name}", None, meaning, registry)
    return registry


def _execute(name: str, arguments: Sequence[str]) -> None:
    registry, plain, options = _registry(name), [], dict[str, Any]()
    for argument in arguments:
        if name == "sweep" and (axis := _AXIS.fullmatch(argument)):
            options.setdefault(axis[1], {})[axis[2]] = axis[3]
        elif "network" in COMMANDS[name].options and (parameter := _PARAMETER.fullmatch(argument)):
            options[parameter[1]] = parameter[2]
        else:
            plain.append(argument)
    try:
        _, *operands = registry([name, *plain])
    except flags.UnrecognizedFlagError as error:
        if error.flagname.removeprefix("config.") not in OPTIONS.keys() - COMMANDS[name].options:
            check_choice("option", f"--{error.flagname}", [f"--{flag}" for flag in registry])
        raise InputError(f"{name} has no use for --{error.flagname}. See `jaxflow {name} --help`.") from error
    if operands and not COMMANDS[name].operands:
        raise InputError(f"Unexpected argument {operands[0]!r}. Options look like --config.NAME=VALUE.")
    given = {flag: value for flag, value in registry.flag_values_dict().items() if value is not None}
    options |= {"preset" if flag == "config" else flag.removeprefix("config."): value for flag, value in given.items()}
    if "workdir" in registry and not options.get("workdir") and not options.get("dry_run"):
        raise InputError(f"{name} needs --workdir=DIR, the folder for its results.")

    logging.basicConfig(format="%(levelname)s: %(message)s")  # before a library's import sets its own
    logging.getLogger("jaxflow").setLevel(logging.INFO)
    if not sys.stderr.isatty():  # a job's log would get ten lines a second
        os.environ.setdefault("TQDM_MININTERVAL", "30")
    from jaxflow.cli import calls, process  # JAX and tqdm are imported only now

    with process.running():
        print(calls.call(name, operands, options))


def _overview() -> str:
    lines = [f"  {name:<10}{command.summary}" for name, command in COMMANDS.items()]
    return "\n".join(["Usage: jaxflow COMMAND [OPTIONS]", "", *lines, "", "See `jaxflow COMMAND --help`."])


def _help(name: str) -> str:
    command, registry = COMMANDS[name], _registry(name)
    meanings = dict(list(_PATTERNS.items())[: 3 if name == "sweep" else "defense" in command.options])
    for flag in registry:
        field = flag.removeprefix("config.")
        default = command.option(field).default if field in OPTIONS else registry[flag].default
        text = ",".join(map(str, default)) if isinstance(default, tuple) else "" if default is None else str(default)
        meanings[flag + f"={text}" * bool(text)] = registry[flag].help
    options = [f"  --{usage}\n      {meaning}" for usage, meaning in meanings.items()]
    usage = f"Usage: jaxflow {name} [OPTIONS] {command.operands}".rstrip()
    return "\n".join([usage, "", command.summary, "", "Example:", f"  {command.example}", "", "Options:", *options])
