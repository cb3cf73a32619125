"""Datasets by their description, KIND:PATH."""

import dataclasses
import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxflow.arrays import Size
from jaxflow.data.benchmarks import SINTEL_ZHAO, hd1k, middlebury, sintel, spring
from jaxflow.data.dataset import Dataset, Example
from jaxflow.data.flow_files import GroundTruth
from jaxflow.data.folders import frames_folder
from jaxflow.data.freiburg import DRIVING_SAMPLE, DRIVING_SCENES, chairs, scene_flow
from jaxflow.data.images import check_size
from jaxflow.data.kitti import kitti_flow, kitti_raw
from jaxflow.data.procedural import make_scene, make_texture
from jaxflow.data.video import video
from jaxflow.errors import InputError, check_choice

PROCEDURAL_SIZE = (128, 256)
_PROCEDURAL_COUNT = 200
_KEPT_PIXELS = 2**23  # Procedural scenes stay in memory if a frame of each has no more in all. That is 130 MB.

type _Opener = Callable[[Path, int, int | None], Dataset]


def _parts(kind: str, opener: Callable[..., Dataset], parts: str, **settings: Any) -> dict[str, _Opener]:
    """A kind for each part: KIND_PART, and KIND itself for "all"."""
    names = {f"{kind}_{part}".removesuffix("_all"): part for part in parts.split()}
    return {name: functools.partial(opener, part=part, **settings) for name, part in names.items()}


def _rendered(name: str) -> dict[str, _Opener]:
    """The kinds that come in a clean and a final pass."""
    scenes = {
        f"driving_{name}": DRIVING_SCENES,
        f"driving_{name}_sample": DRIVING_SAMPLE,
        f"things_{name}_train": "TRAIN/*/*",
        f"things_{name}_test": "TEST/*/*",
    }
    return {
        **_parts(f"sintel_{name}", sintel, "all train val test", render_pass=name),
        **_parts(f"sintel_{name}_zhao", sintel, "train val", render_pass=name, held_out=SINTEL_ZHAO),
        **{kind: functools.partial(scene_flow, render_pass=name, scenes=s) for kind, s in scenes.items()},
    }


_STORED_KINDS: dict[str, _Opener] = {
    "kitti2015": functools.partial(kitti_flow, cameras=("image_2",)),
    "kitti2015_test": functools.partial(kitti_flow, cameras=("image_2",), split="testing"),
    "kitti2012": functools.partial(kitti_flow, cameras=("colored_0", "image_0")),
    "kitti2012_test": functools.partial(kitti_flow, cameras=("colored_0", "image_0"), split="testing"),
    "kitti_raw": kitti_raw,
    **_rendered("clean"),
    **_rendered("final"),
    **_parts("spring", spring, "all train val test"),
    **_parts("hd1k", hd1k, "all train val"),
    **_parts("chairs", chairs, "all train val"),
    "middlebury": middlebury,
    "frames": frames_folder,
    "video": video,
}


def open_dataset(description: str, *, size: Size | None = None, frame_count: int = 2) -> Dataset:
    """The dataset KIND:PATH, or procedural:SEED[,COUNT], with its frames stretched to `size` if one is given.

    KIND:PATH,bits=N says how many bits are in use in 16-bit or float frames that do not state their range.
    """
    kind, colon, place = description.partition(":")
    if not colon:
        raise InputError(f"Give data as KIND:PATH, such as kitti2015:DIR or video:FILE, not {description!r}.")
    check_choice("data kind", kind, [*_STORED_KINDS, "procedural"])
    if size:
        check_size("size", size)
    if kind == "procedural":
        dataset = _procedural(place, frame_count)
    else:
        place, bits = _split_bits(place)
        dataset = _STORED_KINDS[kind](Path(place).expanduser(), frame_count, bits)
        if bits:
            dataset = dataclasses.replace(dataset, source=(f"bits={bits}", *dataset.source))
    return dataclasses.replace(dataset, size=size or dataset.size, label=description, source=(kind, *dataset.source))


def _split_bits(place: str) -> tuple[str, int | None]:
    path, separator, bits = place.rpartition(",bits=")
    if not separator:
        return place, None
    if bits not in map(str, range(8, 17)):
        raise InputError(f"Give bits=8 to bits=16 after {path}, not bits={bits}.")
    return path, int(bits)


def _procedural(choice: str, frame_count: int) -> Dataset:
    match = re.fullmatch(r"(\d{1,9})(?:,([1-9]\d{0,5}))?", choice)
    if not match:
        raise InputError(f"Give procedural:SEED or procedural:SEED,COUNT (9 and 6 digits at most), not {choice!r}.")
    texture_key, scene_key = jax.random.split(jax.random.key(int(match[1])))
    texture = make_texture(texture_key)
    names = [f"{index:06}" for index in range(int(match[2] or _PROCEDURAL_COUNT))]

    kept: dict[tuple[int, Size], Example] = {}  # Drawing a scene takes a fifth of a step against flownetc_mini.

    def read(index: int, size: Size | None, labelled: bool) -> Example:
        if example := kept.get((index, size := size or PROCEDURAL_SIZE)):
            return example
        frames, flow = make_scene(jax.random.fold_in(scene_key, index), texture, size, frame_count)
        truth = GroundTruth(flow, jnp.ones(size, bool))
        example = Example(names[index], jnp.round(255 * frames).astype(jnp.uint8), truth)
        if len(names) * size[0] * size[1] <= _KEPT_PIXELS and not isinstance(frames, jax.core.Tracer):
            kept[index, size] = example
        return example

    return Dataset(names, read, PROCEDURAL_SIZE, source=(choice,))
