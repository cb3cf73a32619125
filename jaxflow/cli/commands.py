"""The commands as `--help` describes them. Each one's code is the module of its name, imported only to run."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxflow.cli import config

_PIPELINE = (*config.NETWORK_FIELDS, *config.DEFENSE_FIELDS, *config.SIZE_FIELDS, *config.PATCH_FIELDS)
_TRAINING = (*config.TRAINING_FIELDS,)
_SCORING = (*config.DATA_FIELDS, *config.SCORING_FIELDS)


@dataclasses.dataclass(frozen=True)
class Command:
    summary: str
    example: str
    fields: tuple[str, ...]  # those that it reads, and so records
    operands: str = ""
    workdir: str | None = None  # the default; without one, --workdir is required
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)


COMMANDS = {
    "demo": Command(
        "Attack a small built-in network on generated scenes, with and without defenses. Needs no download.",
        "jaxflow demo",
        (*_PIPELINE, *_TRAINING, *_SCORING),
        workdir="work/demo",
        defaults={
            "network": "flownetc_mini",
            "defense": "none,lgs,ilp",
            "train_data": "procedural:1",
            "eval_data": "procedural:2,32",
            "patch": "random",
            "patch_size": 32,
            "steps": 600,
        },
    ),
    "attack": Command(
        "Train a patch against a network, through a defense if one is named.",
        "jaxflow attack --workdir=work/lgs --config.train_data=kitti_raw:DIR --config.defense=lgs",
        (*_PIPELINE, *_TRAINING),
    ),
    "evaluate": Command(
        "Measure quality and robustness for every pair of patch and defense.",
        "jaxflow evaluate --workdir=work/table --config.eval_data=kitti2015:DIR \\\n"
        "      --config.patch=work/lgs/patch.png,random --config.defense=none,lgs,ilp",
        (*_PIPELINE, *_SCORING),
    ),
    "flow": Command(
        "Estimate the flow of images, a folder of frames or a video; write flow files and colour pictures.",
        "jaxflow flow --workdir=work/flow first.png second.png",
        (*config.NETWORK_FIELDS, *config.SIZE_FIELDS, *config.DATA_FIELDS, *config.FLOW_FIELDS),
        operands="[IMAGE IMAGE... | FOLDER | VIDEO]",
    ),
    "weights": Command(
        "List the published weights, download or convert them, or check them on KITTI.",
        "jaxflow weights download raft-small\n"
        "  jaxflow weights check --config.network=raft_small --config.eval_data=kitti2015:DIR",
        (*config.NETWORK_FIELDS, *config.SIZE_FIELDS, *config.DATA_FIELDS),
        operands="[list [NAME...] | download NAME... | convert CHECKPOINT OUT.safetensors | check]",
        workdir=".",
    ),
}
