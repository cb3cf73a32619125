"""From a config to the library's objects."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from jaxflow.arrays import Patch
from jaxflow.attack import Attack, Placement, Setting, checkerboard, load_patch, random_patch
from jaxflow.attack.losses import TARGETS
from jaxflow.attack.recipe import STARTS
from jaxflow.cli import fields
from jaxflow.cli.commands import COMMANDS
from jaxflow.cli.config import GRIDS
from jaxflow.data import Dataset, open_dataset, read_flow
from jaxflow.data.dataset import frozen
from jaxflow.defenses import Pipeline, ilp, lgs
from jaxflow.defenses.inpainting import ILP_ORDER
from jaxflow.defenses.smoothing import LGS_ORDER
from jaxflow.errors import InputError, check_choice
from jaxflow.networks import Network, load_network
from jaxflow.runs.work_folder import claim
from jaxflow.weights.fill import values_hash

DEFENSES = {"lgs": lgs, "ilp": ilp}
PENALTY_ORDERS = {"none": 0, "lgs": LGS_ORDER, "ilp": ILP_ORDER}
_UNTRAINED = ("checkerboard", "random")


def network_from(config: ConfigDict, *, training: bool = False) -> Network:
    """Only training may lower the precision or change the gradient."""
    settings = {"convention": config.convention, "iterations": config.iterations}
    if training:
        settings |= {"precision": config.precision != "float32" and config.precision}
        settings |= {"full_gradient": config.full_gradient}
    return _network(config.network, config.weights or None, **{k: v for k, v in settings.items() if v})


def pipeline_from(config: ConfigDict, network: Network) -> Pipeline:
    [name] = config.defense
    values = {field: config[field] for field in fields.DEFENSE_PARAMETERS[name]}
    levels = {field: value for field, value in values.items() if isinstance(value, float)}
    fixed = {field: value for field, value in values.items() if field not in levels}
    # Levels are traced, so that a sweep over them compiles once.
    defense = jax.tree_util.Partial(_defense(name, **fixed), **levels) if name in DEFENSES else None
    if defense:
        jax.eval_shape(defense, jax.ShapeDtypeStruct((1, 1, 3), jnp.float32))  # refuses bad settings now
    return Pipeline(network, defense, pad_first=config.pad_first)


def attacked_pipelines(config: ConfigDict) -> list[Pipeline]:
    others = [
        _network(name, weights or None, convention=config.convention, precision=config.precision)
        for name, weights in _others(config)
    ]
    return [pipeline_from(config, network) for network in (network_from(config, training=True), *others)]


def weights_hashes(config: ConfigDict, *, training: bool = False) -> list[str]:
    sources = [(config.network, config.weights), *(_others(config) if training else ())]
    return [_weights_hash(name, weights or None) for name, weights in sources]


def dataset_from(config: ConfigDict, field: str, frame_count: int) -> Dataset:
    if not config[field]:
        raise InputError(f"Name the data with --config.{field}=KIND:PATH, such as video:FILE or procedural:0.")
    dataset = _dataset(config[field], size=config.size, frame_count=frame_count)
    return frozen(dataset) if field == "eval_data" and config.zero_flow else dataset


def placement_from(config: ConfigDict) -> Placement:
    margin = config.protocol == "ranjan"
    return Placement(config.position, config.max_angle, config.max_zoom, config.max_brightness, margin)


def setting_from(config: ConfigDict) -> Setting:
    return Setting(**{name: config[name] for name in fields.SETTING})


def attack_from(config: ConfigDict) -> Attack:
    names = ("patch_size", "penalty_weight", "distance", "target_scale", "batch", "updates", "crop", "augment")
    target = _file("target", config.target, TARGETS)
    start = _file("start", config.start, STARTS)
    return Attack(
        **{name: config[name] for name in names},
        placement=placement_from(config),
        penalty_order=PENALTY_ORDERS[config.defense[0]],
        protocol=config.protocol,
        target=jnp.asarray(read_flow(target).flow) if target else config.target,
        start=patch_from(config, config.start) if start else config.start,
    )


def patch_from(config: ConfigDict, source: str) -> Patch:
    """`source` is checkerboard, random, a file, or a work folder with a patch.png."""
    if path := _file("patch", source, _UNTRAINED):
        return load_patch(path / "patch.png" if path.is_dir() else path, config.protocol)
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
    for cache in (_network, _weights_hash, _dataset):
        cache.cache_clear()


def _file(what: str, source: str, names: Sequence[str]) -> Path | None:
    """The path that a field gives, unless it gives one of the names."""
    path = Path(source).expanduser()
    if source not in names and not path.exists():
        if not path.suffix and len(path.parts) <= 1:
            check_choice(what, source, names)
        raise InputError(f"The {what} {path} does not exist. Give a file, or one of {', '.join(names)}.")
    return None if source in names else path


def _others(config: ConfigDict) -> list[tuple[str, str]]:
    return [(name, weights) for name, _, weights in (source.partition(":") for source in config.also_against or ())]


_network = functools.lru_cache(maxsize=2)(load_network)
_dataset = functools.cache(open_dataset)


@functools.cache
def _weights_hash(name: str, weights: str | None) -> str:
    return values_hash(_network(name, weights, convention="trained"))


@functools.cache
def _defense(name: str, **fixed: Any) -> Callable:
    """One object for the same settings, since JAX compiles anew for each."""
    return functools.partial(DEFENSES[name], **fixed)
