"""Every field of the config: its parser, its default and its meaning."""

import re
from typing import Any, NamedTuple

from absl import flags

from jaxflow import defaults


class _PairParser(flags.ArgumentParser):
    def parse(self, argument: Any) -> tuple[int, int] | None:
        if str(argument).lower() in ("", "none"):
            return None
        if match := re.fullmatch(r"[(\[]?\s*(\d{1,9})\s*[,x×]\s*(\d{1,9})\s*[)\]]?", str(argument).strip()):
            return int(match[1]), int(match[2])
        raise ValueError("give rows and columns, such as (192,640) or 192x640")


class _ShareParser(flags.ArgumentParser):
    def parse(self, argument: Any) -> tuple[int, int]:
        match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", str(argument))
        if not match or int(match[1]) >= int(match[2]):
            raise ValueError("give INDEX/COUNT, counting from 0, such as 3/8")
        return int(match[1]), int(match[2])


class _AmountParser(flags.FloatParser):
    def parse(self, argument: Any) -> float:
        if not 0 <= (value := self.convert(argument)) < float("inf"):
            raise ValueError("give a number of at least 0")
        return value


class Field(NamedTuple):
    parser: flags.ArgumentParser
    default: Any
    help: str


_TEXT: flags.ArgumentParser = flags.ArgumentParser()
SWITCH, _LIST, _PAIR = flags.BooleanParser(), flags.ListParser(), _PairParser()
_COUNT, _AMOUNT = flags.IntegerParser(1, 10**8), _AmountParser()
_DATA = "KIND:PATH, such as {}:DIR, video:FILE, frames:DIR or procedural:SEED."

NETWORK = {
    "network": Field(_TEXT, "raft_small", "The flow network; `jaxflow weights` lists them. Or your own FILE.py:NAME."),
    "weights": Field(_TEXT, None, "A checkpoint's path or a catalogue name. Unset: the network's default."),
    "convention": Field(_TEXT, "trained", "Run the network as it was trained, or as the code of wacv or ranjan does."),
    "iterations": Field(
        flags.IntegerParser(1, 256), None, "Updates of a recurrent network. Unset: the paper's number."
    ),
}
DEFENSE = {
    "defense": Field(_LIST, "none", "none, lgs, ilp, jpeg, median or your own FILE.py:NAME; commas between several."),
    "block_size": Field(flags.IntegerParser(1, 1024), defaults.BLOCK_SIZE, "Side of the detection blocks."),
    "overlap": Field(flags.IntegerParser(0), defaults.OVERLAP, "Overlap of the detection blocks."),
    "threshold": Field(_AMOUNT, defaults.THRESHOLD, "Mean normalised derivative above which a block is flagged."),
    "smoothing": Field(_AMOUNT, defaults.LGS_SMOOTHING, "LGS: strength of the darkening."),
    "filter_gradient": Field(_TEXT, "votes", "LGS: backward rule of the block filter, votes or identity."),
    "scale": Field(_AMOUNT, defaults.ILP_SCALE, "ILP: factor on the flagged derivatives."),
    "pixel_threshold": Field(_AMOUNT, defaults.ILP_PIXEL_THRESHOLD, "ILP: scaled derivative above which it inpaints."),
    "radius": Field(flags.IntegerParser(1, 100), defaults.TELEA_RADIUS, "ILP: radius of Telea's inpainting."),
    "jpeg_quality": Field(flags.IntegerParser(1, 100), defaults.JPEG_QUALITY, "JPEG: the quality."),
    "median_size": Field(_COUNT, defaults.MEDIAN_SIZE, "Median: the window's side, 1, 3, 5 or 7."),
    "pad_first": Field(SWITCH, False, "Pad to the network's size before pasting and defending, as the paper does."),
}
SIZE = {"size": Field(_PAIR, None, "Stretch frames to (rows,columns). Unset: the dataset's own size.")}
PATCH = {
    "protocol": Field(_TEXT, "wacv", "wacv (Scheurer et al.) or ranjan (Ranjan et al.), which has its own defaults."),
    "patch_size": Field(_COUNT, defaults.PATCH_SIZE, "Diameter in pixels. A patch from a file keeps its own."),
    "position": Field(_PAIR, None, "Top-left corner (row,column); switches the random pose off."),
    "max_angle": Field(_AMOUNT, defaults.MAX_ANGLE, "The random pose turns by up to this many degrees."),
    "max_zoom": Field(_AMOUNT, defaults.MAX_ZOOM, "The random pose scales by 1 ± this."),
    "coarse_pose": Field(SWITCH, False, "Turn by nearest neighbour and round the mask up, as the paper's code does."),
    "max_brightness": Field(_AMOUNT, 0.0, "The random pose adds up to ± this to the patch's colours."),
    "max_tilt": Field(_AMOUNT, None, "Physical: the patch turns away from the camera by up to this many degrees."),
    "max_lighting": Field(_AMOUNT, None, "Physical: it loses up to this share of its light, with a cast and glare."),
    "max_blur": Field(_AMOUNT, None, "Physical: it is blurred by up to this many of its pixels."),
    "max_noise": Field(_AMOUNT, None, "Physical: it gets sensor noise of up to this deviation."),
    "moving": Field(SWITCH, False, "Physical: it moves with the scene beneath it."),
    "inked": Field(SWITCH, False, "Physical: its colours become the nearest that a printer reaches."),
    "seed": Field(flags.IntegerParser(0, 2**31 - 1), 0, "Decides the order of the pairs, poses and the random patch."),
}
SETTING = {
    "optimizer": Field(_TEXT, defaults.OPTIMIZER, "ifgsm, sgd, adam, pgd or mifgsm."),
    "learning_rate": Field(_AMOUNT, defaults.LEARNING_RATE, "The optimizer's step size."),
    "box": Field(_TEXT, defaults.BOX, "What keeps colours in [0, 1]: clip, or the change of variables tanh."),
    "max_step": Field(_AMOUNT, defaults.MAX_STEP, "pgd: each step is clipped to ± this."),
    "schedule": Field(_TEXT, "constant", "Of the learning rate: constant, exponential or one_cycle."),
    "decay": Field(_AMOUNT, defaults.DECAY, "exponential: the rate's factor per step."),
    "warm_up": Field(_AMOUNT, defaults.WARM_UP, "one_cycle: the share of the steps in which the rate rises."),
}
TRAINING = {
    "train_data": Field(_TEXT, None, _DATA.format("kitti_raw")),
    "steps": Field(_COUNT, defaults.STEPS, "Batches to train on."),
    "batch": Field(flags.IntegerParser(1, 1024), 1, "Pairs a step."),
    "updates": Field(_COUNT, 1, "Updates of the patch on each batch."),
    "draws": Field(flags.IntegerParser(1, 1024), None, "Poses, and draws of a random defense, a pair. Unset: 1."),
    "crop": Field(_PAIR, None, "Train on random crops of (rows,columns)."),
    "augment": Field(SWITCH, False, "Mirror half of the training frames, and enlarge each axis by up to 15 %."),
    "start": Field(_TEXT, "zero", "zero (black if clipped, grey under tanh), random, or a patch's file."),
    "distance": Field(_TEXT, "cosine", "Between the attacked flow and the target: cosine, epe or mse. Or features."),
    "target": Field(_TEXT, "negated", "negated (the clean flow), zero, constant, random, or a flow file."),
    "target_scale": Field(flags.FloatParser(-1e6, 1e6), 1.0, "Each component of the constant or random target, in px."),
    "penalty_weight": Field(_AMOUNT, defaults.PENALTY_WEIGHT, "Weight of an aware attack's penalty on derivatives."),
    "printability": Field(_AMOUNT, None, "Weight of the penalty on colours that a printer cannot reach."),
    "straight_through": Field(SWITCH, False, "Take the identity for the defense's gradient."),
    "also_against": Field(_LIST, None, "Further networks that the patch attacks at once, as NAME or NAME:WEIGHTS."),
    "full_gradient": Field(SWITCH, False, "Differentiate through the network's own stop-gradients."),
    "precision": Field(_TEXT, "float32", "The network's dtype in training: float32 or bfloat16."),
}
DATA = {
    "eval_data": Field(_TEXT, None, _DATA.format("kitti2015")),
    "zero_flow": Field(SWITCH, False, "The zero-flow test: score on one frame repeated, so that nothing moves."),
}
SCORING = {
    "patch": Field(
        _LIST,
        None,
        "Patches to score as they are: files, checkerboard or random, with commas between them; none for quality "
        "alone. Unset, evaluate takes the work folder's patch.png if there is one, else checkerboard.",
    ),
}
CLIP = {"clip_pairs": Field(flags.IntegerParser(0), 100, "Length of the side-by-side clips of a video; 0 for none.")}
AUDIT = {"budget": Field(_COUNT, 8000, "Gradients, or in a search flows, that the eight attacks share equally.")}
PRINT = {"centimetres": Field(_AMOUNT, 15.0, "The width of the print.")}
SWEEP = {
    "train": Field(SWITCH, True, "Train the grid's patches. If false, only those of `patch` are scored."),
    "published_patches": Field(_TEXT, None, "Score this folder's <Network>_<defense>.png instead of training."),
    "transfer": Field(SWITCH, False, "Score each patch on every network of the grid."),
}
FLOW = {
    "flow_format": Field(_TEXT, "flo", "flo (Middlebury) or png (KITTI)."),
    "flow_scale": Field(_AMOUNT, None, "Pixels of motion drawn at full colour. Unset: each picture's own scale."),
}
FIELDS = NETWORK | DEFENSE | SIZE | PATCH | SETTING | TRAINING | DATA | SCORING | CLIP | AUDIT | PRINT | SWEEP | FLOW

# How the work is done, which changes no result. Their flags have no "config." before them.
OPTIONS = {
    "population": Field(_COUNT, None, "Most patches on a device at once. Unset: 16 if they fit; 1 on a CPU."),
    "eval_batch": Field(_COUNT, None, "Flows that scoring computes at once on a device. Unset: 4; 1 on a CPU."),
    "checkpoint_seconds": Field(_AMOUNT, defaults.CHECKPOINT_SECONDS, "Time between checkpoints."),
    "store": Field(_TEXT, None, "Folder of finished work, which commands may share. Unset: store in the work folder."),
    "dry_run": Field(SWITCH, False, "List the runs, and stop."),
    "share": Field(_ShareParser(), None, "INDEX/COUNT: do this share of the grid, as one job of an array."),
    "distributed": Field(SWITCH, False, "Take the share from jax.distributed, which detects TPU pods, Slurm and MPI."),
    "coordinator": Field(_TEXT, None, "HOST:PORT of the first process, to start jax.distributed by hand with --share."),
}

# The fields that each defense reads.
_DETECTION = ("block_size", "overlap", "threshold")
DEFENSE_PARAMETERS = {
    "none": (),
    "lgs": (*_DETECTION, "smoothing", "filter_gradient"),
    "ilp": (*_DETECTION, "scale", "pixel_threshold", "radius"),
    "jpeg": ("jpeg_quality",),
    "median": ("median_size",),
}
