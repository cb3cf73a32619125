"""The keys of format version 1, so that the training that release 0.1.0 stored is found and not done again."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxflow.defaults import HARDENED_MINI, PAPER_DEFENSES
from jaxflow.descriptions import Run
from jaxflow.descriptions.names import fields_of, parameter_name
from jaxflow.runs.records import read_record
from jaxflow.runs.store import Store
from jaxflow.study.inputs import networks_of, with_arrays
from jaxflow.study.options import Call
from jaxflow.weights.fill import values_hash

_PARAMETERS = (
    "block_size overlap threshold smoothing filter_gradient scale pixel_threshold radius jpeg_quality median_size"
)
_UNSET: dict[str, Any] = dict.fromkeys(["printability", "max_tilt", "max_lighting", "max_blur", "max_noise"], 0)
_UNSET |= {"draws": 1, "patch_count": 1, "patched_frames": "all"}


def adopt_run(call: Call, store: Store, run: Run, key: str) -> None:
    if _may_be_stored(store, run):
        store.adopt("runs", _key(_run_fields(call, run)), key)


def adopt_checkpoints(call: Call, store: Store, runs: Sequence[Run], key: str) -> None:
    if _may_be_stored(store, runs[0]):
        store.adopt("checkpoints", _key({"runs": [_key(_run_fields(call, run) | {"seed": None}) for run in runs]}), key)


def attack_of(workdir: str | Path | None, command: str) -> dict[str, str]:
    """The default by which a folder that began with the paper's attack, as all of version 1 did, goes on with it."""
    config = _config_in(workdir, command)
    return {"attack": "paper"} if config and config.get("attack", "paper") == "paper" else {}


def defenses_of_demo(workdir: str | Path | None) -> dict[str, str]:
    """The default by which a demo that began without the hardened network, as all of version 1 did, stays so."""
    config = _config_in(workdir, "demo")
    return {"defense": PAPER_DEFENSES} if config and HARDENED_MINI not in str(config.get("defense")) else {}


def _config_in(workdir: str | Path | None, command: str) -> dict[str, Any] | None:
    path = Path(workdir or "", f"{command}.json").expanduser()
    return read_record(path)["config"] if workdir and path.exists() else None


def _may_be_stored(store: Store, run: Run) -> bool:
    return (run.training.recipe, run.training.split) == ("paper", "all") and store.holds_format1


def _run_fields(call: Call, run: Run) -> dict[str, Any]:
    inputs, described, fields = call.inputs, run.training, fields_of(run) | call.idle.get(run, {})
    attack = with_arrays(described.attack)
    arrays = [array for array in (attack.start, attack.target) if not isinstance(array, str)]
    fields |= {"also_against": None, "start and target": values_hash(arrays), "attack": None}
    if described.precision == "tensorfloat32":  # which version 1 called float32, and only for its own networks
        fields["precision"] = "float32" if described.network.network.built_in else None
    fields |= {name: None for name, unset in _UNSET.items() if fields.get(name) == unset}
    plugins, dataset = {}, inputs.dataset(described)
    for kind, part in (("network", described.network.network), ("defense", described.defense.defense)):
        for name, default in inputs.parameters(kind, part).items():
            if dict(part.parameters)[name] == default and not (part.built_in and name in _PARAMETERS.split()):
                fields.pop(parameter_name(kind, name), None)
        if not part.built_in and (imports := inputs.source(part.source)[1]):
            tried = inputs.trials(described)[kind]
            held = f"{values_hash(tried.arrays)}{getattr(tried.function, 'fingerprint', '')}"
            plugins[kind] = hashlib.sha256(Path(str(imports.file)).read_bytes() + held.encode()).hexdigest()
    weights = [inputs.network_hash(one.network, one.weights) for one in networks_of(described)]
    data = dataset.source[-1] if dataset.source else ""
    if dataset.files:
        with dataset.files[0].open("rb") as file:
            sizes = ascii((dataset.names, [path.stat().st_size for path in dataset.files]))
            data = hashlib.sha256(file.read(2**20) + sizes.encode()).hexdigest()
    return fields | {
        "train_data": f"{dataset.label.partition(':')[0]}:{data}",
        "weights": [plugins.get("network", weights[0]), *weights[1:]],
        "defense file": plugins.get("defense"),
    }


def _key(fields: dict[str, Any]) -> str:
    chosen = {name: value for name, value in fields.items() if value or type(value) in (int, float)}
    return hashlib.sha256(json.dumps(chosen, sort_keys=True, default=str).encode()).hexdigest()[:20]
