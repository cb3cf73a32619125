"""What is attacked, how, and how it is judged: a typed, frozen description of each."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from jaxflow.defaults import PROTOCOLS
from jaxflow.descriptions.options import Given, Pair, Part, field_values, nested, option, option_of
from jaxflow.errors import check_choice

STARTS, TARGETS = ("zero", "random"), ("negated", "zero", "constant", "random")
_OPTIMIZERS, SCHEDULES = ("ifgsm", "sgd", "adam", "pgd", "mifgsm"), ("constant", "exponential", "one_cycle")
RECIPES = ("direct", "straight_through", "scores", "outputs", "faint")
_COUNT, _POSITIVE, _SHARE = (1, 10**8), (1e-30, 1e30), (0, 0.999)
_RECIPE = "auto is the strongest known for the pipeline. Naming an optimizer or a loss implies paper."
_PRECISION = "Of the products in training. On a CPU, tensorfloat32 is float32."
_THREAT = (
    "One or several, such as 'pgd,fog(severity=2)': patch (universal ones), standard, linf, l2, worst_patch, "
    "black_box_patch, fgsm, pgd, cospgd, pcfa, corruptions, one corruption, or FILE.py:NAME."
)
_NETWORK = "One that `jaxflow weights` lists, dis, farneback, ptlflow:NAME or FILE.py:NAME(A=1)."
_DEFENSE = (
    "none, lgs, ilp, jedi, oracle, jpeg, median, other weights for the network, or FILE.py:NAME(A=1); or several."
)
_DATA = "KIND:PATH, such as {}:DIR, video:FILE, frames:DIR or procedural:SEED."


def _built_in(options: Mapping[str, Any]) -> bool:
    return options["network"].built_in


def _random_pose(options: Mapping[str, Any]) -> bool:
    return options["position"] is None


def _on_flow(options: Mapping[str, Any]) -> bool:
    return options["distance"] != "features"


def _defended(options: Mapping[str, Any]) -> bool:
    return options["defense"][0].source != "none"


def _penalised(options: Mapping[str, Any]) -> bool:
    return options["defense"][0].source in ("lgs", "ilp")


def _needs_rate(options: Mapping[str, Any]) -> bool:
    """An optax transformation has a rate of its own. A name, or a function that makes one, has not."""
    return not isinstance(options["optimizer"], Given) or callable(options["optimizer"].value)


def _only_if(name: str, *values: str) -> Any:
    return lambda options: options[name] in values


_size = functools.partial(option, None, "Stretch frames to (rows,columns). Unset: the dataset's own size.")
_protocol = functools.partial(option, "wacv", "The paper whose defaults and measure apply.", choices=PROTOCOLS)
_seed = functools.partial(option, 0, "Decides the order of the pairs, the poses and the random patch.", (0, 2**31 - 1))


class Description:
    """Checks the options, however the description is made."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            if found := option_of(field):
                object.__setattr__(self, field.name, found.parse(getattr(self, field.name)))


@dataclasses.dataclass(frozen=True)
class Network:
    network: Part = option(Part("raft_small"), _NETWORK)
    weights: str | None = option(None, "A checkpoint or a catalogue name. Unset: the default ones.", when=_built_in)
    convention: str = option("trained", "Run it as trained, or as the code of wacv or ranjan does.", when=_built_in)
    iterations: int | None = option(None, "Of a recurrent network. Unset: the paper's.", (1, 256), when=_built_in)


@dataclasses.dataclass(frozen=True)
class Defense:
    """The parameters of a defense are those of its function."""

    defense: Part = option((Part("none"),), _DEFENSE)
    pad_first: bool = option(False, "Pad to the network's size before defending, as the paper does.", when=_built_in)


@dataclasses.dataclass(frozen=True)
class Physical(Description):
    """Each effect is drawn evenly from nothing up to its bound, anew for each pose."""

    max_tilt: float = option(0.0, "The patch turns away from the camera by up to this many degrees.", (0, 70))
    max_lighting: float = option(0.0, "It loses up to this share of its light, with a cast and glare.", (0, 0.9))
    max_blur: float = option(0.0, "It is blurred by up to this many of its pixels.", (0, 8))
    max_noise: float = option(0.0, "It gets sensor noise of up to this deviation.", (0, 1))
    moving: bool = option(False, "It moves with the scene beneath it.")
    inked: bool = option(False, "Its colours become the nearest that a printer reaches.")


@dataclasses.dataclass(frozen=True)
class Placement(Description):
    """A random pose wholly inside the frame or, given a `position`, the patch as it is with its corner there."""

    position: Pair | None = option(None, "Top-left corner (row,column); switches the random pose off.")
    max_angle: float = option(10.0, "The random pose turns by up to this many degrees.", (0, 180), when=_random_pose)
    max_zoom: float = option(0.05, "The random pose scales by 1 ± this.", _SHARE, when=_random_pose)
    max_brightness: float = option(0.0, "The random pose adds up to ± this to the colours.", _SHARE, when=_random_pose)
    coarse: bool | None = option(None, "Pose as the paper's code does. Unset: as in training.", name="coarse_pose")
    physical: Physical = nested(Physical)  # it applies at a `position` too
    margin: bool = False  # keep a patch's side from the top and the left, and 3 px from the other edges
    square_patch: bool = option(False, "The patch fills its whole square, and not a disc.")
    patch_count: int = option(1, "Copies of the patch, each in a pose of its own.", (1, 16), when=_random_pose)
    patched_frames: str = option("all", "Of the pair, the frames that show it.", choices=("all", "first", "second"))


def protocol_values(description: type, protocol: str, /, **fixed: Any) -> dict[str, Any]:
    """The arguments that make a description with the protocol's defaults."""
    check_choice("protocol", protocol, PROTOCOLS)
    return field_values(description, lambda name, _, default: PROTOCOLS[protocol].defaults.get(name, default), **fixed)


class _WithProtocolDefaults(type):
    def __call__(cls, *values: Any, **fields: Any) -> Any:
        fields |= zip((field.name for field in dataclasses.fields(cls)), values, strict=False)  # type: ignore[arg-type]
        return super().__call__(**protocol_values(cls, fields.get("protocol", "wacv"), **fields))


@dataclasses.dataclass(frozen=True)
class Attack(Description, metaclass=_WithProtocolDefaults):
    """The patch, its loss and what a step sees. A field that is not given has the protocol's default."""

    patch_size: int = option(100, "Diameter in pixels; a file has its own.", _COUNT, when=_only_if("start", *STARTS))
    placement: Placement = nested(Placement)
    penalty_order: int | None = None  # of the penalised derivatives; by default 1 against LGS, 2 against ILP, else 0
    penalty_weight: float = option(1e-8, "Of the penalty against LGS and ILP.", when=_penalised)
    distance: str | object = option("cosine", "The loss.", choices=("cosine", "epe", "mse", "features"))
    target: str | object = option("negated", "negated (clean flow), zero, constant, random or a file.", when=_on_flow)
    target_scale: float = option(1.0, "Of the target, in px.", (-1e6, 1e6), when=_only_if("target", *TARGETS[2:]))
    start: str | object = option("zero", "zero (black if clipped, grey under tanh), random, or a patch's file.")
    batch: int = option(1, "Pairs a step.", (1, 1024))
    updates: int = option(1, "Updates of the patch on each batch.", _COUNT)
    crop: Pair | None = option(None, "Train on random crops of (rows,columns).")
    augment: bool = option(False, "Mirror half of the training frames, and enlarge each axis by up to 15 %.")
    protocol: str = _protocol()
    draws: int = option(1, "Poses, and draws of a random defense, for each pair.", (1, 1024))
    printability: float = option(0.0, "Weight of the penalty on colours that a printer cannot reach.")
    loss_on_patch: bool = False  # the loss counts the patch's own pixels too
    keep_pose: bool = False  # the updates of a step share one pose


@dataclasses.dataclass(frozen=True)
class Setting(Description):
    """How the patch follows its gradient. Runs that differ only in this and in their seed are one attack."""

    optimizer: str | object = option("ifgsm", "The update; pgd is SGD with clipped steps.", choices=_OPTIMIZERS)
    learning_rate: float = option(0.1, "The step size.", _POSITIVE, when=_needs_rate)
    box: str = option("tanh", "What keeps colours in [0, 1].", choices=("clip", "tanh"))
    max_step: float = option(0.008, "pgd clips each step to ± this.", _POSITIVE, when=_only_if("optimizer", "pgd"))
    schedule: str = option("constant", "Of the learning rate.", choices=SCHEDULES)
    decay: float = option(0.999, "The rate's factor a step.", (1e-30, 1), when=_only_if("schedule", "exponential"))
    warm_up: float = option(0.3, "The share of rising steps.", (1e-9, 0.999), when=_only_if("schedule", "one_cycle"))


@dataclasses.dataclass(frozen=True)
class Training:
    """All that decides a trained patch, but for its setting and its seed."""

    network: Network = nested(Network)
    defense: Defense = nested(Defense)
    size: Pair | None = _size()
    recipe: str = option("auto", _RECIPE, choices=("auto", "paper", *RECIPES), name="attack")
    attack: Attack = nested(Attack)
    train_data: str | object | None = option(None, _DATA.format("kitti_raw"))
    steps: int = option(2500, "Batches to train on.", _COUNT)
    straight_through: bool = option(False, "Take the identity for the defense's gradient.", when=_defended)
    also_against: tuple = option((), "Further networks that the patch attacks at once, as NAME or NAME:WEIGHTS.")
    full_gradient: bool = option(False, "Differentiate through the network's own stop-gradients.", when=_built_in)
    precision: str = option("tensorfloat32", _PRECISION, choices=("float32", "tensorfloat32", "bfloat16"))
    split: str = "all"  # or "training": without the pairs that a race holds out


@dataclasses.dataclass(frozen=True)
class Run:
    training: Training = nested(Training)
    setting: Setting = nested(Setting)
    seed: int = _seed()


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """All that decides the scores of a patch."""

    network: Network = nested(Network)
    defense: Defense = nested(Defense)
    size: Pair | None = _size()
    protocol: str = _protocol()
    placement: Placement = nested(Placement)
    seed: int = _seed()
    eval_data: str | object | None = option(None, _DATA.format("kitti2015"))
    zero_flow: bool = option(False, "The zero-flow test: score on one frame repeated, so that nothing moves.")
    split: str = "all"  # or "choice": the pairs that a race holds out
    suite: str = ""  # or "standard", if its scores go on the card


@dataclasses.dataclass(frozen=True)
class Hardening:
    """All that decides a hardened network, but for the threats. Some options have other defaults than in an attack."""

    network: Network = nested(Network)
    size: Pair | None = _size()
    train_data: str | object | None = option(None, _DATA.format("kitti_raw"))
    steps: int = option(700, "Batches to train on.", _COUNT)
    batch: int = option(8, "Pairs a step, each with a universal patch of its own. The devices share them.", (1, 1024))
    learning_rate: float = option(4e-4, "Adam's highest rate.", _POSITIVE)
    crop: Pair | None = option(None, "Train on random crops of (rows,columns). Unset: up to 256×512.")
    patch_size: int | None = option(None, "Diameter in pixels. Unset: a quarter of the frames' shorter side.", _COUNT)
    placement: Placement = nested(Placement)
    seed: int = _seed()


@dataclasses.dataclass(frozen=True)
class NamedThreat:
    """The parameters of a threat are those of its function."""

    threat: Part = option((Part("patch"),), _THREAT)


@dataclasses.dataclass(frozen=True)
class Execution:
    """How the work is done, which changes no result. These flags have no "config." before them."""

    store: str | None = option(None, "Folder of finished work, which commands may share. Unset: in the work folder.")
    checkpoint_seconds: float = option(60.0, "Time between checkpoints.")
    population: int | None = option(
        None, "Most patches on a device at once. Unset: 16 if they fit; 1 on a CPU.", _COUNT
    )
    eval_batch: int | None = option(None, "Flows that scoring computes at once. Unset: 4; 1 on a CPU.", _COUNT)
    share: Pair | None = option(None, "INDEX/COUNT: do this shard of the grid, as one job of an array.")
    distributed: bool = option(False, "Take the shard from Slurm, Open MPI or a TPU pod.")
    coordinator: str | None = option(None, "HOST:PORT of the first process, to start jax.distributed with --share.")


@dataclasses.dataclass(frozen=True)
class CommandOptions:
    """Those that belong to a command, and not to a component."""

    patch: tuple = option((), "Patches to score as they are: files, work folders, checkerboard, random or none.")
    train: bool = option(True, "Train the grid's patches. If false, only those of `patch` are scored.")
    published_patches: str | None = option(None, "Score this folder's <Network>_<defense>.png instead of training.")
    transfer: bool = option(False, "Score each patch on every network of the grid.")
    budget: int = option(8000, "Gradients, or in a search flows, of all the attacks together.", (20, 10**8))
    stored_pairs: int = option(10, "Keep the attacked frames of so many pairs, for each attack on single pairs.")
    clip_pairs: int = option(100, "Length of the side-by-side clips of a video; 0 for none.")
    centimetres: float = option(15.0, "The width of the print.")
    flow_format: str = option("flo", "Middlebury's or KITTI's.", choices=("flo", "png"))
    flow_scale: float | None = option(None, "Pixels of motion drawn at full colour. Unset: each picture's own scale.")
