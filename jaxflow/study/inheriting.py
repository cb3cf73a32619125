"""A patch from an attack's work folder is scored on what it attacked, unless the caller says otherwise."""

from pathlib import Path
from typing import Any

from jaxflow.descriptions.components import Evaluation, Network
from jaxflow.descriptions.names import DEFENSE_OPTIONS, is_parameter
from jaxflow.descriptions.options import options_of
from jaxflow.errors import InputError
from jaxflow.runs.records import read_record, upgraded
from jaxflow.study.options import Call
from jaxflow.study.threat_plan import named_threats


def evaluation_call(workdir: str | Path | None, preset: Any, options: dict[str, Any], **parts: Any) -> Call:
    """The attack in the work folder itself passes on all that scoring reads. Other folders pass on their network."""
    own = Path(workdir).expanduser() / "patch.png" if workdir else None
    defaults: dict[str, Any] = {"patch": [str(own) if own and own.exists() else "checkerboard"]}
    call = Call("evaluate", preset, options, defaults, **parts)
    if "patch" not in named_threats(call):
        defaults["patch"] = []
        call = Call("evaluate", preset, options, defaults, **parts)
    given = call.options
    paths = [Path(source).expanduser() for source in given["patch"] if isinstance(source, str)]
    folders = [path if path.is_dir() else path.parent for path in paths if path.is_dir() or path.name == "patch.png"]
    attacks = {folder.resolve(): _options_in(folder) for folder in folders if (folder / "attack.json").exists()}

    def of_network(attack: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in attack.items() if name in options_of(Network) or "network." in name}

    if own and (attack := attacks.get(own.parent.resolve())):
        read = options_of(Evaluation).keys() - {"seed", "defense", "coarse_pose"} - of_network(attack).keys()
        defaults |= {n: v for n, v in attack.items() if n in read or (is_parameter(n) and n not in of_network(attack))}
        defaults["defense"] = list(dict.fromkeys(["none", *(one for one in attack["defense"] if one[0] != "<")]))
    networks = [of_network(attack) for attack in attacks.values()]
    if "network" in given.sources:  # The weights of an attack still hold if its own network is named again.
        networks = [one for one in networks if one["network"] == given["network"].source]
    elif any(one["network"].startswith("<") for one in networks):
        raise InputError("A patch was trained against a Python object. Give the network to score it on.")
    if any(one != networks[0] for one in networks) and not {"network", "weights"} <= given.sources.keys():
        raise InputError(
            "These patches attacked different networks. Name the network and the weights to score them on."
        )
    return Call("evaluate", preset, options, defaults | next(iter(networks), {}), **parts)


def _options_in(folder: Path) -> dict[str, Any]:
    """Without the parameters that were not set, so that each defense and network keeps its own defaults."""
    record = read_record(folder / "attack.json")
    unset = {name: option.default for name, option in DEFENSE_OPTIONS.items() if record["format_version"] == 1}
    config = dict.fromkeys(["weights", "iterations"]) | {"convention": "trained"} | upgraded(record["config"])
    return {
        name: value for name, value in config.items() if not is_parameter(name) or value not in (None, unset.get(name))
    }
