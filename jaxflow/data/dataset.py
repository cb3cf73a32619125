"""A dataset: named examples that are read when asked for."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt8

from jaxflow.arrays import Frames, Size
from jaxflow.data.flow_files import GroundTruth, read_flow
from jaxflow.data.images import read_image, resize_image
from jaxflow.errors import InputError

_log = logging.getLogger(__name__)


class Example(NamedTuple):
    name: str
    frames: UInt8[Array | np.ndarray, "t h w 3"]  # 8 bits until they are on the device
    truth: GroundTruth | None  # from the last frame but one to the last, at the size of the files


@dataclasses.dataclass(frozen=True)
class Dataset:
    names: Sequence[str]
    read: Callable[[int, Size | None], Example]  # the example at an index; called from several threads
    size: Size | None = None  # frames are stretched to this; None keeps each example's own

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Example:
        return self.read(range(len(self))[index], self.size)


class Files(NamedTuple):
    """Where one example lies, or should."""

    name: str
    frames: Sequence[Path]
    flow: Path | None = None


def from_files(examples: Sequence[Files], size: Size | None = None) -> Dataset:
    """Files are paired by name, so a missing one costs its own example and shifts no other."""
    whole = [files for files in examples if all(path.exists() for path in files.frames)]
    if len(whole) < len(examples):
        missing = next(path for files in examples for path in files.frames if not path.exists())
        if not whole:
            raise InputError(f"No example has all its {len(examples[0].frames)} frames: {missing} is missing.")
        _log.warning("Left out %d examples that lack a frame, such as %s.", len(examples) - len(whole), missing)
    unlabelled = [files.flow for files in whole if files.flow and not files.flow.exists()]
    if unlabelled:
        _log.warning("%d examples lack their ground truth, such as %s.", len(unlabelled), unlabelled[0])
    return Dataset([files.name for files in whole], lambda index, size: _read(whole[index], size), size)


def stack_frames(images: Sequence[np.ndarray], size: Size | None) -> UInt8[np.ndarray, "t h w 3"]:
    return np.stack([resize_image(image, size or image.shape[:2]) for image in images])


def unit_range(frames: UInt8[Array | np.ndarray, "t h w 3"]) -> Frames:
    return jnp.asarray(frames, jnp.float32) / 255


def _read(files: Files, size: Size | None) -> Example:
    images = [read_image(path) for path in files.frames]
    truth = read_flow(files.flow) if files.flow and files.flow.exists() else None
    h, w = images[0].shape[:2]
    for path, array in zip([*files.frames, files.flow], [*images, truth and truth.flow], strict=True):
        if array is not None and array.shape[:2] != (h, w):
            raise InputError(
                f"{path} is {array.shape[0]}×{array.shape[1]}, but {files.frames[0]} is {h}×{w}.\n"
                "The files of an example must have one size."
            )
    return Example(files.name, stack_frames(images, size), truth)
