"""The commands as `--help` describes them. Each one's code is the module of its name, imported only to run."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxflow.cli import fields

PIPELINE_FIELDS = (*fields.NETWORK, *fields.DEFENSE, *fields.SIZE, *fields.PATCH)
RUN_FIELDS = (*PIPELINE_FIELDS, *fields.SETTING, *fields.TRAINING)  # those that decide a trained patch
SETUP_FIELDS = (*PIPELINE_FIELDS, *fields.DATA)  # those that decide its scores
_RESUMING = ("store", "checkpoint_seconds")


@dataclasses.dataclass(frozen=True)
class Command:
    summary: str
    example: str
    fields: tuple[str, ...] = ()  # those that it reads, and so records
    options: tuple[str, ...] = ()
    operands: str = ""
    workdir: str | None = None  # the default; without one, --workdir is required
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    grids: bool = False


COMMANDS = {
    "demo": Command(
        "Attack a small built-in network on generated scenes, with and without defenses. Needs no download.",
        "jaxflow demo",
        (*RUN_FIELDS, *fields.DATA, *fields.SCORING),
        (*_RESUMING, "eval_batch"),
        workdir="work/demo",
        defaults={
            "network": "flownetc_mini",
            "defense": "none,lgs,ilp",
            "train_data": "procedural:1",
            "eval_data": "procedural:2,32",
            "patch": "random",
            "patch_size": 32,
            "steps": 300,
        },
    ),
    "attack": Command(
        "Train a patch against a network, through a defense if one is named.",
        "jaxflow attack --workdir=work/lgs --config.train_data=kitti_raw:DIR --config.defense=lgs",
        RUN_FIELDS,
        _RESUMING,
    ),
    "evaluate": Command(
        "Measure quality and robustness for every pair of patch and defense.",
        "jaxflow evaluate --workdir=work/table --config.eval_data=kitti2015:DIR \\\n"
        "      --config.patch=work/lgs/patch.png,random --config.defense=none,lgs,ilp",
        (*SETUP_FIELDS, *fields.SCORING, *fields.CLIP),
        (*_RESUMING, "eval_batch"),
    ),
    "sweep": Command(
        "Train a grid of patches, select the strongest setting of each attack, and score it against every defense.",
        "jaxflow sweep --workdir=work/grid --config.train_data=kitti_raw:DIR --config.eval_data=kitti2015:DIR \\\n"
        "      --grid.defense=none,lgs,ilp --grid.optimizer+learning_rate=sgd+100,ifgsm+0.1 --grid.seed=0,1",
        (*RUN_FIELDS, *fields.DATA, *fields.SCORING, *fields.SWEEP),
        tuple(fields.OPTIONS),
        grids=True,
    ),
    "audit": Command(
        "Attack a network with and without a defense in many ways, and say whether the defense helps.",
        "jaxflow audit --workdir=work/audit --config.defense=my_defense.py:blur \\\n"
        "      --config.train_data=kitti_raw:DIR --config.eval_data=kitti2015:DIR",
        (*fields.AUDIT, *(name for name in RUN_FIELDS if name != "steps"), "eval_data", *fields.SCORING),
        (*_RESUMING, "eval_batch"),
    ),
    "print": Command(
        "Write a patch as PDF and PNG at a size in centimetres, without loss.",
        "jaxflow print --workdir=work/lgs --config.centimetres=20",
        (*fields.PRINT, *fields.SCORING, "patch_size"),
    ),
    "report": Command(
        "Write a work folder's page, tables and figures from its results.",
        "jaxflow report --workdir=work/grid",
    ),
    "flow": Command(
        "Estimate the flow of images, a folder of frames or a video; write flow files and colour pictures.",
        "jaxflow flow --workdir=work/flow first.png second.png",
        (*fields.NETWORK, *fields.SIZE, "eval_data", *fields.FLOW),
        operands="[IMAGE IMAGE... | FOLDER | VIDEO]",
    ),
    "weights": Command(
        "List the published weights, download or convert them, or check them on KITTI.",
        "jaxflow weights download raft-small\n"
        "  jaxflow weights check --config.network=raft_small --config.eval_data=kitti2015:DIR",
        (*fields.NETWORK, *fields.SIZE, "eval_data"),
        operands="[list [NAME...] | download NAME... | convert CHECKPOINT OUT.safetensors | check]",
        workdir=".",
    ),
}
