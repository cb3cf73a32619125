"""The keys of format version 1, so that what release 0.1.0 stored is found and not done again."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxflow.descriptions import Evaluation, Run, Training
from jaxflow.descriptions.names import fields_of, parameter_name
from jaxflow.runs.store import Store
from jaxflow.study.inputs import networks_of, with_arrays
from jaxflow.study.options import Call
from jaxflow.weights.fill import values_hash

_PARAMETERS = (
    "block_size overlap threshold smoothing filter_gradient scale pixel_threshold radius jpeg_quality median_size"
)
_UNSET = {"draws": 1, "printability": 0, "max_tilt": 0, "max_lighting": 0, "max_blur": 0, "max_noise": 0}


def adopt_run(call: Call, store: Store, run: Run, key: str) -> None:
    if store.holds_format1:
        store.adopt("runs", _key(_run_fields(call, run)), key)


def adopt_checkpoints(call: Call, store: Store, runs: Sequence[Run], key: str) -> None:
    if store.holds_format1:
        store.adopt("checkpoints", _key({"runs": [_key(_run_fields(call, run) | {"seed": None}) for run in runs]}), key)


def adopt_scores(call: Call, store: Store, scoring: tuple, poses: Sequence[bool], key: str) -> None:
    """That release missed edits of the data and of a user's code, so only scores that cannot be stale are taken."""
    evaluation, patches, views, most_pairs = scoring
    if store.holds_format1 and not most_pairs and len(set(poses)) < 2 and not call.inputs.trials(evaluation):
        scored = {"patches": list(map(values_hash, patches)), "views": views, "version": "0.1.0"}
        scored |= {"patch_size": call.options["patch_size"], "coarse_pose": any(poses)}
        old = _key(_fields(call, evaluation, evaluation) | scored)
        record, files = store.folder / "scores" / old / "scores.json", call.inputs.dataset(evaluation).files
        if record.exists() and all(path.stat().st_ctime < record.stat().st_mtime for path in files):
            store.adopt("scores", old, key)


def _run_fields(call: Call, run: Run) -> dict[str, Any]:
    attack = with_arrays(run.training.attack)
    arrays = [array for array in (attack.start, attack.target) if not isinstance(array, str)]
    return _fields(call, run, run.training) | {"also_against": None, "start and target": values_hash(arrays)}


def _fields(call: Call, whole: Run | Evaluation, described: Training | Evaluation) -> dict[str, Any]:
    inputs, fields = call.inputs, fields_of(whole) | call.idle.get(whole, {})
    fields |= {name: None for name, unset in _UNSET.items() if fields.get(name) == unset}
    plugins, dataset = {}, inputs.dataset(described)
    for kind, part in (("network", described.network.network), ("defense", described.defense.defense)):
        for name, default in inputs.parameters(kind, part).items():
            if dict(part.parameters)[name] == default and not (part.built_in and name in _PARAMETERS.split()):
                fields.pop(parameter_name(kind, name), None)
        if not part.built_in and (imports := inputs.source(part.source)[1]):
            tried = inputs.trials(described)[kind]
            arrays = f"{values_hash(tried.arrays)}{getattr(tried.function, 'fingerprint', '')}"
            plugins[kind] = hashlib.sha256(Path(str(imports.file)).read_bytes() + arrays.encode()).hexdigest()
    weights = [inputs.network_hash(one.network, one.weights) for one in networks_of(described)]
    data = dataset.source[-1] if dataset.source else ""
    if dataset.files:
        with dataset.files[0].open("rb") as file:
            sizes = ascii((dataset.names, [path.stat().st_size for path in dataset.files]))
            data = hashlib.sha256(file.read(2**20) + sizes.encode()).hexdigest()
    return fields | {
        "train_data" if isinstance(described, Training) else "eval_data": f"{dataset.label.partition(':')[0]}:{data}",
        "weights": [plugins.get("network", weights[0]), *weights[1:]],
        "defense file": plugins.get("defense"),
    }


def _key(fields: dict[str, Any]) -> str:
    chosen = {name: value for name, value in fields.items() if value or type(value) in (int, float)}
    return hashlib.sha256(json.dumps(chosen, sort_keys=True, default=str).encode()).hexdigest()[:20]
