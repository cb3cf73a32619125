"""The commands as `--help` describes them."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from jaxflow.defaults import DEMO
from jaxflow.descriptions.components import Defense, Evaluation, Hardening, Network, Run
from jaxflow.descriptions.names import DEFENSE_OPTIONS, EXECUTION, HARDENING_DEFAULTS, OPTIONS
from jaxflow.descriptions.options import Option, options_of

_SHARED = [*DEFENSE_OPTIONS, "store", "checkpoint_seconds"]
_RUN = [*options_of(Run), *_SHARED]
_SCORING = [*options_of(Evaluation), "patch", "patch_size", *_SHARED, "eval_batch"]
_THREATS = ["threat", "stored_pairs", "train_data"]
_FLOW = [*options_of(Network), "size", "eval_data"]


class Command(NamedTuple):
    summary: str
    example: str
    options: Collection[str] = ()
    operands: str = ""
    own_options: Mapping[str, Option] = {}  # those that have another default or meaning in this command

    def option(self, name: str) -> Option:
        return self.own_options.get(name, OPTIONS[name])


def _with_defaults(defaults: Mapping[str, Any]) -> dict[str, Option]:
    return {name: OPTIONS[name]._replace(default=default) for name, default in defaults.items()}


COMMANDS = {
    "demo": Command(
        "Attack a small built-in network on generated scenes, with and without defenses. Needs no download.",
        "jaxflow demo",
        [*_RUN, *_SCORING],
        own_options=_with_defaults(DEMO),
    ),
    "attack": Command(
        "Train a patch against a network, through a defense if one is named.",
        "jaxflow attack --workdir=work/lgs --config.train_data=kitti_raw:DIR --config.defense=lgs",
        _RUN,
    ),
    "evaluate": Command(
        "Measure the clean EPE and the robustness of each defense against each patch or other threat.",
        "jaxflow evaluate --workdir=work/table --config.eval_data=kitti2015:DIR \\\n"
        "      --config.patch=work/lgs/patch.png,random --config.defense=none,lgs,ilp",
        [*_SCORING, *_THREATS, "clip_pairs"],
    ),
    "sweep": Command(
        "Train a grid of patches, select the strongest setting of each attack, and score it against every defense.",
        "jaxflow sweep --workdir=work/grid --config.train_data=kitti_raw:DIR --config.eval_data=kitti2015:DIR \\\n"
        "      --grid.defense=none,lgs,ilp --grid.optimizer+learning_rate=sgd+100,ifgsm+0.1 --grid.seed=0,1",
        [*_RUN, *_SCORING, *_THREATS, "train", "published_patches", "transfer", *EXECUTION],
    ),
    "audit": Command(
        "Attack a network with and without a defense in many ways, and say whether the defense helps.",
        "jaxflow audit --workdir=work/audit --config.defense=my_defense.py:blur \\\n"
        "      --config.train_data=kitti_raw:DIR --config.eval_data=kitti2015:DIR",
        ["budget", *(name for name in _RUN if name not in ("steps", "attack")), *_SCORING, *_THREATS],
    ),
    "harden": Command(
        "Fine-tune a built-in network against a threat, write its weights, and audit them beside the original.",
        "jaxflow harden --workdir=work/hardened --config.network=flownetc_mini --config.train_data=video:FILE",
        [*options_of(Hardening), "threat", "eval_data", "budget", "store", "checkpoint_seconds", "eval_batch"],
        own_options=_with_defaults(HARDENING_DEFAULTS) | options_of(Hardening),
    ),
    "print": Command(
        "Write a patch as PDF and PNG at a size in centimetres, without loss.",
        "jaxflow print --workdir=work/lgs --config.centimetres=20",
        ["centimetres", "patch", "patch_size", "protocol", "seed"],
    ),
    "report": Command(
        "Write a work folder's page, tables and figures from its results.",
        "jaxflow report --workdir=work/grid",
    ),
    "flow": Command(
        "Estimate the flow of images, a folder of frames or a video; write flow files and colour pictures.",
        "jaxflow flow --workdir=work/flow first.png second.png",
        [*_FLOW, *options_of(Defense), *DEFENSE_OPTIONS, "seed", "flow_format", "flow_scale"],
        operands="[IMAGE IMAGE... | FOLDER | VIDEO]",
    ),
    "weights": Command(
        "List the published weights, download or convert them, or check them on KITTI.",
        "jaxflow weights download raft-small\n"
        "  jaxflow weights check --config.network=raft_small --config.eval_data=kitti2015:DIR",
        _FLOW,
        operands="[list [NAME...] | download NAME... | convert CHECKPOINT OUT.safetensors | check]",
    ),
}
