"""From a config to the library's objects."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from jaxflow.arrays import FlowFunction, Patch
from jaxflow.attack import Attack, Physical, Placement, Setting, checkerboard, load_patch, random_patch
from jaxflow.attack.losses import TARGETS
from jaxflow.attack.recipe import STARTS
from jaxflow.cli import fields, outside
from jaxflow.cli.commands import COMMANDS
from jaxflow.cli.config import GRIDS, is_outside
from jaxflow.data import Dataset, open_dataset, read_flow, unit_range
from jaxflow.data.dataset import frozen
from jaxflow.data.folders import listing
from jaxflow.defenses import Pipeline, ilp, jpeg, lgs, median
from jaxflow.defenses.inpainting import ILP_ORDER
from jaxflow.defenses.smoothing import LGS_ORDER
from jaxflow.errors import InputError, check_choice
from jaxflow.networks import load_network
from jaxflow.runs.work_folder import claim
from jaxflow.weights.fill import values_hash

DEFENSES: dict[str, Callable] = {"lgs": lgs, "ilp": ilp, "jpeg": jpeg, "median": median}
PENALTY_ORDERS = {"none": 0, "lgs": LGS_ORDER, "ilp": ILP_ORDER}
_UNTRAINED = ("checkerboard", "random")


def network_from(config: ConfigDict, *, training: bool = False) -> Any:
    """Only training may lower the precision or change the gradient."""
    if is_outside(config.network):
        if given := [name for name in ("weights", "iterations", "full_gradient") if config[name]]:
            raise InputError(f"{given[0]} is for the built-in networks. Set it within {config.network}.")
        return _outside_network(config.network, config.size).function
    settings = {"convention": config.convention, "iterations": config.iterations}
    if training:
        settings |= {"precision": config.precision != "float32" and config.precision}
        settings |= {"full_gradient": config.full_gradient}
    return _network(config.network, config.weights or None, **{k: v for k, v in settings.items() if v})


def pipeline_from(config: ConfigDict, network: FlowFunction | None = None) -> Pipeline:
    """By default around the network as it is scored."""
    [name], network = config.defense, network_from(config) if network is None else network
    how = {"pad_first": config.pad_first, "straight_through": config.straight_through}
    if is_outside(name):
        return Pipeline(network, _outside_defense(name, config.size).function, **how)
    values = {field: config[field] for field in fields.DEFENSE_PARAMETERS[name]}
    levels = {field: value for field, value in values.items() if isinstance(value, float)}
    fixed = {field: value for field, value in values.items() if field not in levels}
    # Levels are traced, so that a sweep over them compiles once.
    defense = jax.tree_util.Partial(_defense(name, **fixed), **levels) if name in DEFENSES else None
    if defense:
        jax.eval_shape(defense, jax.ShapeDtypeStruct((1, 1, 3), jnp.float32))  # refuses bad settings now
    return Pipeline(network, defense, **how)


def attacked_pipelines(config: ConfigDict) -> list[Pipeline]:
    others = [
        _network(name, weights or None, convention=config.convention, precision=config.precision)
        for name, weights in _others(config)
    ]
    return [pipeline_from(config, network) for network in (network_from(config, training=True), *others)]


def weights_hashes(config: ConfigDict, *, training: bool = False) -> list[str]:
    sources = [(config.network, config.weights), *(_others(config) if training else ())]
    return [
        _outside_network(name, config.size).fingerprint if is_outside(name) else _weights_hash(name, weights or None)
        for name, weights in sources
    ]


def outside_defense(config: ConfigDict) -> str | None:
    """The fingerprint of the defense, if it is the user's own."""
    return _outside_defense(config.defense[0], config.size).fingerprint if is_outside(config.defense[0]) else None


def check_outside(config: ConfigDict, dataset: Dataset) -> None:
    """Try the user's own defense and network on the first example, once."""
    for source, check in ((config.defense[0], outside.check_defense), (config.network, outside.check_network)):
        if is_outside(source) and (tried := (source, dataset.fingerprint, dataset.size)) not in _tried:
            pipeline = pipeline_from(config)
            check(source, pipeline, unit_range(dataset.frames(0)[-pipeline.frame_count :]))
            _tried.add(tried)


def dataset_from(config: ConfigDict, field: str, frame_count: int) -> Dataset:
    if not config[field]:
        raise InputError(f"Name the data with --config.{field}=KIND:PATH, such as video:FILE or procedural:0.")
    dataset = _dataset(config[field], size=config.size, frame_count=frame_count)
    return frozen(dataset) if field == "eval_data" and config.zero_flow else dataset


def placement_from(config: ConfigDict) -> Placement:
    margin = config.protocol == "ranjan"
    bounds = {name: config[name] or 0.0 for name in ("max_tilt", "max_lighting", "max_blur", "max_noise")}
    physical = Physical(**bounds, moving=config.moving, inked=config.inked)
    limits = config.max_angle, config.max_zoom, config.max_brightness
    return Placement(config.position, *limits, margin, physical, config.coarse_pose)


def setting_from(config: ConfigDict) -> Setting:
    return Setting(**{name: config[name] for name in fields.SETTING})


def attack_from(config: ConfigDict) -> Attack:
    names = ("patch_size", "penalty_weight", "distance", "target_scale", "batch", "updates", "crop", "augment")
    target = _file("target", config.target, TARGETS)
    start = _file("start", config.start, STARTS)
    return Attack(
        **{name: config[name] for name in names},
        placement=placement_from(config),
        penalty_order=PENALTY_ORDERS.get(config.defense[0], 0),
        draws=config.draws or 1,
        printability=config.printability or 0.0,
        protocol=config.protocol,
        target=jnp.asarray(read_flow(target).flow) if target else config.target,
        start=patch_from(config, config.start) if start else config.start,
    )


def patch_from(config: ConfigDict, source: str) -> Patch:
    """`source` is checkerboard, random, a file, or a work folder."""
    if path := _file("patch", source, _UNTRAINED):
        return load_patch(_patch_in(path) if path.is_dir() else path, config.protocol)
    if source == "random":
        return random_patch(config.patch_size, config.seed, config.protocol)
    return checkerboard(config.patch_size, config.protocol)


def work_folder(
    workdir: Path, command: str, config: ConfigDict, **hashes: str
) -> AbstractContextManager[Callable[[Callable[[], None]], None]]:
    """Claim the folder, recording the fields that the command reads and the hashes of its inputs."""
    names = [*COMMANDS[command].fields, *(GRIDS if COMMANDS[command].grids else ())]
    return claim(workdir, command, {name: config[name] for name in names}, hashes, config.share or (0, 1))


def forget_inputs() -> None:
    """Files may change between two commands of one process."""
    for cache in (_network, _weights_hash, _dataset, _outside_defense, _outside_network):
        cache.cache_clear()
    _tried.clear()


def _file(what: str, source: str, names: Sequence[str]) -> Path | None:
    """The path that a field gives, unless it gives one of the names."""
    path = Path(source).expanduser()
    if source not in names and not path.exists():
        if not path.suffix and len(path.parts) <= 1:
            check_choice(what, source, names)
        raise InputError(f"The {what} {path} does not exist. Give a file, or one of {', '.join(names)}.")
    return None if source in names else path


def _patch_in(folder: Path) -> Path:
    """The one that `attack` trained, or the only one that another command scored."""
    found = listing(folder, "patch.png") or listing(folder / "patches", "*.png")
    if not found:
        raise InputError(f"{folder} holds no patch. Give a file, or the work folder of a finished attack or sweep.")
    if len(found) > 1:
        raise InputError(f"{folder} holds {len(found)} patches. Choose one, such as --config.patch={found[0]}")
    return found[0]


def _others(config: ConfigDict) -> list[tuple[str, str]]:
    return [(name, weights) for name, _, weights in (source.partition(":") for source in config.also_against or ())]


_network = functools.lru_cache(maxsize=2)(load_network)
_dataset = functools.cache(open_dataset)
_outside_defense, _outside_network = functools.cache(outside.load_defense), functools.cache(outside.load_network)
_tried: set[tuple] = set()


@functools.cache
def _weights_hash(name: str, weights: str | None) -> str:
    return values_hash(_network(name, weights, convention="trained"))


@functools.cache
def _defense(name: str, **fixed: Any) -> Callable:
    """One object for the same settings, since JAX compiles anew for each."""
    return functools.partial(DEFENSES[name], **fixed)
