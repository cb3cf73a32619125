"""From the command line to a command, and from an error to a message."""

import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from jaxflow.cli.commands import COMMANDS
from jaxflow.cli.config import FIELDS, config_from, define_flags, read_preset
from jaxflow.errors import InputError, check_choice

_INTERRUPTED = 130  # the shell's status for SIGINT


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
    except KeyboardInterrupt:
        print("jaxflow: interrupted.", file=sys.stderr)
        return _INTERRUPTED
    return 0


def _common_flags(name: str) -> flags.FlagValues:
    registry = flags.FlagValues()
    flags.DEFINE_string("workdir", COMMANDS[name].workdir, "The folder for the results.", registry)
    flags.DEFINE_string("config", None, "A preset: a Python file that sets fields. Flags override it.", registry)
    return registry


def _execute(name: str, arguments: Sequence[str]) -> None:
    command, registry = COMMANDS[name], _common_flags(name)
    registry([name, *arguments], known_only=True)
    define_flags(registry, FIELDS, {**command.defaults, **(read_preset(registry.config) if registry.config else {})})
    try:
        _, *operands = registry([name, *arguments])
    except flags.UnrecognizedFlagError as error:
        known = [f"--{flag}" for flag in ("workdir", "config", *(f"config.{field}" for field in command.fields))]
        check_choice("option", f"--{error.flagname}", known)
        raise
    if operands and not command.operands:
        raise InputError(f"Unexpected argument {operands[0]!r}. Options look like --config.NAME=VALUE.")
    if not registry.workdir:
        raise InputError(f"{name} needs --workdir=DIR, the folder for its results.")

    from jaxflow.cli.process import running  # JAX is imported only now

    with running():
        module = importlib.import_module(f"jaxflow.cli.{name}")
        module.run(config_from(registry), Path(registry.workdir).expanduser(), *operands)


def _overview() -> str:
    lines = [f"  {name:<10}{command.summary}" for name, command in COMMANDS.items()]
    return "\n".join(["Usage: jaxflow COMMAND [OPTIONS]", "", *lines, "", "See `jaxflow COMMAND --help`."])


def _help(name: str) -> str:
    command, registry = COMMANDS[name], _common_flags(name)
    define_flags(registry, command.fields, command.defaults)
    options = [
        f"  --{flag.name}{'' if flag.default is None else f'={flag.default_unparsed}'}\n      {flag.help}"
        for flag in map(registry.__getitem__, registry)
    ]
    usage = f"Usage: jaxflow {name} [OPTIONS] {command.operands}".rstrip()
    return "\n".join([usage, "", command.summary, "", "Example:", f"  {command.example}", "", "Options:", *options])
