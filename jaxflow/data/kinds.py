"""Datasets by their description, KIND:PATH."""

import dataclasses
import functools
import re
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp

from jaxflow.arrays import Size, size_of
from jaxflow.data.benchmarks import middlebury, sintel
from jaxflow.data.dataset import Dataset, Example
from jaxflow.data.flow_files import GroundTruth
from jaxflow.data.folders import frames_folder
from jaxflow.data.images import check_size
from jaxflow.data.kitti import kitti_flow, kitti_raw
from jaxflow.data.procedural import make_scene, make_texture
from jaxflow.data.video import video
from jaxflow.errors import InputError, check_choice

PROCEDURAL_SIZE = (128, 256)
_PROCEDURAL_COUNT = 200

_STORED_KINDS: dict[str, Callable[[Path, int], Dataset]] = {
    "kitti2015": functools.partial(kitti_flow, cameras=("image_2",)),
    "kitti2015_test": functools.partial(kitti_flow, cameras=("image_2",), split="testing"),
    "kitti2012": functools.partial(kitti_flow, cameras=("colored_0", "image_0")),
    "kitti2012_test": functools.partial(kitti_flow, cameras=("colored_0", "image_0"), split="testing"),
    "kitti_raw": kitti_raw,
    "sintel_clean": functools.partial(sintel, render_pass="clean"),
    "sintel_final": functools.partial(sintel, render_pass="final"),
    "middlebury": middlebury,
    "frames": frames_folder,
    "video": video,
}


def open_dataset(description: str, *, size: Size | None = None, frame_count: int = 2) -> Dataset:
    """The dataset KIND:PATH, or procedural:SEED[,COUNT], with its frames stretched to `size` if one is given."""
    kind, colon, place = description.partition(":")
    if not colon:
        raise InputError(f"Give data as KIND:PATH, such as kitti2015:DIR or video:FILE, not {description!r}.")
    check_choice("data kind", kind, [*_STORED_KINDS, "procedural"])
    if size:
        check_size("size", size)
    if kind == "procedural":
        dataset = _procedural(place, frame_count)
    else:
        dataset = _STORED_KINDS[kind](Path(place).expanduser(), frame_count)
    return dataclasses.replace(dataset, size=size or dataset.size)


def _procedural(choice: str, frame_count: int) -> Dataset:
    match = re.fullmatch(r"(\d{1,9})(?:,([1-9]\d{0,5}))?", choice)
    if not match:
        raise InputError(f"Give procedural:SEED or procedural:SEED,COUNT (9 and 6 digits at most), not {choice!r}.")
    texture_key, scene_key = jax.random.split(jax.random.key(int(match[1])))
    texture = make_texture(texture_key)
    names = [f"{index:06}" for index in range(int(match[2] or _PROCEDURAL_COUNT))]

    def read(index: int, size: Size | None) -> Example:
        frames, flow = make_scene(jax.random.fold_in(scene_key, index), texture, size or PROCEDURAL_SIZE, frame_count)
        truth = GroundTruth(flow, jnp.ones(size_of(flow), bool))
        return Example(names[index], jnp.round(255 * frames).astype(jnp.uint8), truth)

    return Dataset(names, read, PROCEDURAL_SIZE)
