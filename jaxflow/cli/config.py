"""The config: every field with its default and its meaning, and how presets and flags override them."""

import re
import runpy
from collections.abc import Iterable, Mapping
from typing import Any

from absl import flags
from ml_collections import ConfigDict

from jaxflow import defaults
from jaxflow.errors import InputError, check_choice


class _PairParser(flags.ArgumentParser):
    def parse(self, argument: Any) -> tuple[int, int] | None:
        if str(argument).lower() in ("", "none"):
            return None
        if match := re.fullmatch(r"[(\[]?\s*(\d{1,9})\s*[,x×]\s*(\d{1,9})\s*[)\]]?", str(argument).strip()):
            return int(match[1]), int(match[2])
        raise ValueError("give rows and columns, such as (192,640) or 192x640")


# A field's parser, its default and its help.
Field = tuple[flags.ArgumentParser, Any, str]
_TEXT: flags.ArgumentParser = flags.ArgumentParser()
_SWITCH, _LIST, _PAIR = flags.BooleanParser(), flags.ListParser(), _PairParser()
_COUNT, _AMOUNT = flags.IntegerParser(1, 10**8), flags.FloatParser(0)

NETWORK_FIELDS: dict[str, Field] = {
    "network": (_TEXT, "raft_small", "The flow network; `jaxflow weights` lists them."),
    "weights": (
        _TEXT,
        None,
        "A checkpoint's path or a catalogue name. Unset: the network's first in the catalogue.",
    ),
    "convention": (
        _TEXT,
        "trained",
        "Run the network as it was trained, or as the code of wacv or ranjan does.",
    ),
    "iterations": (_COUNT, None, "Updates of a recurrent network. Unset: the paper's number."),
}
DEFENSE_FIELDS: dict[str, Field] = {
    "defense": (_LIST, "none", "none, lgs or ilp. Evaluation takes several, with commas between them."),
    "block_size": (_COUNT, defaults.BLOCK_SIZE, "Side of the detection blocks."),
    "overlap": (flags.IntegerParser(0), defaults.OVERLAP, "Overlap of the detection blocks."),
    "threshold": (_AMOUNT, defaults.THRESHOLD, "Mean normalised derivative above which a block is flagged."),
    "smoothing": (_AMOUNT, defaults.LGS_SMOOTHING, "LGS: strength of the darkening."),
    "filter_gradient": (_TEXT, "votes", "LGS: backward rule of the block filter, votes or identity."),
    "scale": (_AMOUNT, defaults.ILP_SCALE, "ILP: factor on the flagged derivatives."),
    "pixel_threshold": (
        _AMOUNT,
        defaults.ILP_PIXEL_THRESHOLD,
        "ILP: scaled derivative above which it inpaints.",
    ),
    "radius": (_COUNT, defaults.TELEA_RADIUS, "ILP: radius of Telea's inpainting."),
    "pad_first": (
        _SWITCH,
        False,
        "Pad to the network's size before pasting and defending, as the paper's code does.",
    ),
}
SIZE_FIELDS: dict[str, Field] = {
    "size": (_PAIR, None, "Stretch frames to (rows,columns). Unset: the dataset's own size."),
}
PATCH_FIELDS: dict[str, Field] = {
    "patch_size": (_COUNT, defaults.PATCH_SIZE, "Diameter in pixels. A patch from a file keeps its own."),
    "position": (_PAIR, None, "Top-left corner (row,column); switches the random pose off."),
    "max_angle": (_AMOUNT, defaults.MAX_ANGLE, "The random pose turns by up to this many degrees."),
    "max_zoom": (_AMOUNT, defaults.MAX_ZOOM, "The random pose scales by 1 ± this."),
    "seed": (
        flags.IntegerParser(0, 2**31 - 1),
        0,
        "Decides the order of the pairs, the poses and the random patch.",
    ),
}
TRAINING_FIELDS: dict[str, Field] = {
    "train_data": (
        _TEXT,
        None,
        "KIND:PATH, such as kitti_raw:DIR, video:FILE, frames:DIR or procedural:SEED.",
    ),
    "steps": (_COUNT, defaults.STEPS, "Updates of the patch, on one pair each."),
    "optimizer": (_TEXT, defaults.OPTIMIZER, "ifgsm, sgd or adam."),
    "learning_rate": (_AMOUNT, defaults.LEARNING_RATE, "The optimizer's step size."),
    "box": (_TEXT, defaults.BOX, "What keeps colours in [0, 1]: clip, or the change of variables tanh."),
    "penalty_weight": (
        _AMOUNT,
        defaults.PENALTY_WEIGHT,
        "Weight of an aware attack's penalty on derivatives.",
    ),
    "full_gradient": (_SWITCH, False, "Differentiate through the network's own stop-gradients."),
    "precision": (_TEXT, "float32", "The network's dtype in training: float32 or bfloat16."),
}
DATA_FIELDS: dict[str, Field] = {
    "eval_data": (
        _TEXT,
        None,
        "KIND:PATH, such as kitti2015:DIR, video:FILE, frames:DIR or procedural:SEED.",
    ),
}
SCORING_FIELDS: dict[str, Field] = {
    "patch": (
        _LIST,
        None,
        "Files, checkerboard or random, with commas between them; none for quality alone. "
        "Unset: the work folder's patch.png if there is one, else checkerboard.",
    ),
    "eval_batch": (_COUNT, defaults.EVALUATION_BATCH, "Flows computed at once. Lower it to save memory."),
}
FLOW_FIELDS: dict[str, Field] = {
    "flow_format": (_TEXT, "flo", "flo (Middlebury) or png (KITTI)."),
    "flow_scale": (_AMOUNT, None, "Pixels of motion drawn at full colour. Unset: each picture's own scale."),
}
FIELDS = NETWORK_FIELDS | DEFENSE_FIELDS | SIZE_FIELDS | PATCH_FIELDS | TRAINING_FIELDS | DATA_FIELDS
FIELDS |= SCORING_FIELDS | FLOW_FIELDS


def define_flags(registry: flags.FlagValues, names: Iterable[str], values: Mapping[str, Any]) -> None:
    """A flag `--config.NAME` for each name, with `values` in place of the usual defaults."""
    for name in names:
        parser, default, description = FIELDS[name]
        value = values.get(name, default)
        if parser is _SWITCH:
            flags.DEFINE_bool(f"config.{name}", value, description, registry)
        else:
            flags.DEFINE(parser, f"config.{name}", value, description, registry, flags.ArgumentSerializer())


def read_preset(path: str) -> dict[str, Any]:
    """The fields that a preset sets: a Python file whose `get_config()` returns a ConfigDict or a dict."""
    try:
        values = dict(runpy.run_path(path)["get_config"]())
    except Exception as error:  # It is the user's code.
        raise InputError(f"Cannot load the preset {path}: {error!r}.\nIt must define get_config().") from error
    for name in values:
        check_choice(f"field in {path}:", name, FIELDS)
    return values


def config_from(registry: flags.FlagValues) -> ConfigDict:
    return ConfigDict({name: registry[f"config.{name}"].value for name in FIELDS}).lock()
