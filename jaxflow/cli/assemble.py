"""From a config to the library's objects."""

import functools
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxflow.attack import Placement
from jaxflow.cli.commands import COMMANDS
from jaxflow.data import Dataset, open_dataset
from jaxflow.defenses import Pipeline, ilp, lgs
from jaxflow.defenses.inpainting import ILP_ORDER
from jaxflow.defenses.smoothing import LGS_ORDER
from jaxflow.errors import InputError, check_choice
from jaxflow.networks import Network, load_network
from jaxflow.runs.work_folder import claim
from jaxflow.weights.fill import values_hash

_DETECTION = ("block_size", "overlap", "threshold")
# name: the function, the fields that it takes, and the order of the derivatives that it looks at
DEFENSES: dict[str, tuple[Any, tuple[str, ...], int]] = {
    "none": (None, (), 0),
    "lgs": (lgs, (*_DETECTION, "smoothing", "filter_gradient"), LGS_ORDER),
    "ilp": (ilp, (*_DETECTION, "scale", "pixel_threshold", "radius"), ILP_ORDER),
}


def network_from(config: ConfigDict, *, training: bool = False) -> Network:
    """Only training may lower the precision or change the gradient."""
    settings = {"iterations": config.iterations}
    if training:
        settings |= {"precision": config.precision, "full_gradient": config.full_gradient}
    chosen = {name: value for name, value in settings.items() if value}
    return load_network(config.network, config.weights or None, convention=config.convention, **chosen)


def pipelines_from(config: ConfigDict, network: Network) -> dict[str, Pipeline]:
    pipelines = {}
    for name in config.defense or ["none"]:
        check_choice("defense", name, DEFENSES)
        function, fields, _ = DEFENSES[name]
        defense = function and functools.partial(function, **{field: config[field] for field in fields})
        pipelines[name] = Pipeline(network, defense, pad_first=config.pad_first)
    return pipelines


def dataset_from(config: ConfigDict, field: str, network: Network) -> Dataset:
    if not config[field]:
        raise InputError(f"Name the data with --config.{field}=KIND:PATH, such as video:FILE or procedural:0.")
    return open_dataset(config[field], size=config.size, frame_count=network.frame_count)


def placement_from(config: ConfigDict) -> Placement:
    return Placement(config.position, config.max_angle, config.max_zoom)


def work_folder(workdir: Path, command: str, config: ConfigDict, **inputs: Any) -> AbstractContextManager[None]:
    """Claim the folder, recording the fields that the command reads and a hash of each input's values."""
    fields = {name: config[name] for name in COMMANDS[command].fields}
    return claim(workdir, command, fields, {name: values_hash(value) for name, value in inputs.items()})
