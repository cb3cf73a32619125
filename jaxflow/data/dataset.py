"""A dataset: named examples that are read when asked for."""

import collections
import dataclasses
import functools
import logging
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt8

from jaxflow.arrays import Frames, Size, size_of
from jaxflow.data.flow_files import GroundTruth, read_flow
from jaxflow.data.images import fills_16_bits, read_frame, read_pixels, resize_image
from jaxflow.data.loader import prefetch
from jaxflow.data.signatures import file_signature
from jaxflow.errors import InputError

_log = logging.getLogger(__name__)
_FASTEST = 1000  # pixels; the paper takes faster ground truth for unknown
_RANGE_SAMPLE = 8  # examples that are read to tell the range of 16-bit values


class Example(NamedTuple):
    name: str
    frames: UInt8[Array | np.ndarray, "t h w 3"]  # 8 bits until they are on the device
    truth: GroundTruth | None  # from the last frame but one to the last, at the size of the files


@dataclasses.dataclass(frozen=True)
class Dataset:
    names: Sequence[str]
    # The example at an index, in a size, with or without its ground truth. Called from several threads.
    read: Callable[[int, Size | None, bool], Example]
    size: Size | None = None  # frames are stretched to this; None keeps each example's own
    label: str = ""  # KIND:PATH
    source: tuple = ()  # with the names, the size and the files' contents, all that decides the examples
    files: Sequence[Path] = ()
    signature: Callable[[int], Hashable] = lambda _: None  # cheap, and alike for the sound examples of one size

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int | slice) -> Any:
        """An `Example`, or for a slice a `Dataset`."""
        if isinstance(index, slice):
            return self._part(range(len(self))[index])
        return self.read(range(len(self))[index], self.size, True)

    def frames(self, index: int) -> UInt8[Array | np.ndarray, "t h w 3"]:
        """An example's frames alone, which spares reading its ground truth."""
        return self.read(index, self.size, False).frames

    @functools.cached_property
    def sizes(self) -> list[Size]:
        """Of the frames, in their order. Reading an example of each signature also refuses a cut or misfit file."""
        specimens = sorted({self.signature(index): index for index in reversed(range(len(self)))}.values())
        return list(dict.fromkeys(prefetch(lambda index: size_of(self[index].frames), specimens)))

    def sample(self, count: int) -> "Dataset":
        """Up to `count` examples, evenly spread."""
        return self._part(_spread(len(self), count))

    def _part(self, places: Sequence[int]) -> "Dataset":
        return dataclasses.replace(
            self,
            names=[self.names[place] for place in places],
            read=lambda index, *how: self.read(places[index], *how),
            label=f"{self.label} ({len(places)} pairs)",
            signature=lambda index: self.signature(places[index]),
        )


class Files(NamedTuple):
    """Where one example lies, or should."""

    name: str
    frames: Sequence[Path]
    flow: Path | None = None


def from_files(
    examples: Sequence[Files],
    size: Size | None = None,
    read_truth: Callable[[Path], GroundTruth] = read_flow,
    bits: int | None = None,
) -> Dataset:
    """Files are paired by name, so a missing one costs its own example and shifts no other."""
    exists, signature = functools.cache(Path.exists), functools.cache(file_signature)  # examples share frames
    whole = [files for files in examples if all(map(exists, files.frames))]
    if len(whole) < len(examples):
        missing = next(path for files in examples for path in files.frames if not exists(path))
        if not whole:
            raise InputError(f"No example has all its {len(examples[0].frames)} frames: {missing} is missing.")
        _log.warning("Left out %d examples that lack a frame, such as %s.", len(examples) - len(whole), missing)
    unlabelled = [files.flow for files in whole if files.flow and not exists(files.flow)]
    if unlabelled:
        _log.warning("%d examples lack their ground truth, such as %s.", len(unlabelled), unlabelled[0])

    def present(files: Files) -> list[Path]:
        return [path for path in (*files.frames, files.flow) if path and exists(path)]

    @functools.cache
    def full_range() -> bool:
        sample = (
            read_pixels(whole[place].frames[end])[0] for place in _spread(len(whole), _RANGE_SAMPLE) for end in (0, -1)
        )
        return any(pixels.dtype == np.uint16 and fills_16_bits(pixels) for pixels in sample)

    def read(index: int, size: Size | None, labelled: bool) -> Example:
        files = whole[index] if labelled else whole[index]._replace(flow=None)
        return _read(files, [read_frame(path, bits, full_range) for path in files.frames], size, read_truth)

    names = [files.name for files in whole]
    [(name, count)] = collections.Counter(names).most_common(1)
    if count > 1:
        raise InputError(f"{count} frames are called {name}, so their results would be mixed up. Rename them.")
    paths = list(dict.fromkeys(path for files in whole for path in present(files)))
    return Dataset(names, read, size, files=paths, signature=lambda i: tuple(map(signature, present(whole[i]))))


def from_examples(items: Sequence[Any]) -> Dataset:
    """Each item is an `Example`, or frames alone: [T, H, W, 3], as uint8 or as floats in [0, 1]."""
    examples = []
    for index, item in enumerate(items):
        name, frames, truth = item if isinstance(item, Example) else (f"{index:06}", item, None)
        frames = np.asarray(frames)
        if frames.dtype.kind == "f" and ((frames >= 0) & (frames <= 1)).all():
            frames = np.round(255 * frames).astype(np.uint8)
        if frames.dtype != np.uint8 or frames.ndim != 4 or frames.shape[-1] != 3:
            raise InputError(f"The frames of example {name} must be [T, H, W, 3], as uint8 or as floats in [0, 1].")
        examples.append(Example(name, frames, truth))

    def read(index: int, size: Size | None, labelled: bool) -> Example:
        return examples[index]._replace(frames=stack_frames(list(np.asarray(examples[index].frames)), size))

    names = [example.name for example in examples]
    return Dataset(names, read, source=tuple(examples), signature=lambda index: examples[index].frames.shape)


def halved(dataset: Dataset) -> Dataset:
    """Half the size, as the paper makes it: 2×2 means of the frames, and every second vector of the flow."""

    def read(index: int, size: Size | None, labelled: bool) -> Example:
        name, frames, truth = dataset.read(index, None, labelled)
        h, w = (max(length // 2, 1) for length in size_of(frames))
        if truth is not None:
            truth = GroundTruth(truth.flow[: 2 * h : 2, : 2 * w : 2] / 2, truth.valid[: 2 * h : 2, : 2 * w : 2])
        return Example(name, stack_frames([cv2.resize(frame, (w, h)) for frame in np.asarray(frames)], size), truth)

    return dataclasses.replace(dataset, read=read)


def frozen(dataset: Dataset) -> Dataset:
    """The zero-flow test: each example's reference frame in place of all its frames, so that nothing moves."""

    def read(index: int, size: Size | None, labelled: bool) -> Example:
        name, frames, _ = dataset.read(index, size, False)
        still = GroundTruth(np.zeros((*size_of(frames), 2), np.float32), np.ones(size_of(frames), bool))
        return Example(name, np.stack([frames[-2]] * len(frames)), still if labelled else None)

    return dataclasses.replace(dataset, read=read)


def stack_frames(images: Sequence[np.ndarray], size: Size | None) -> UInt8[np.ndarray, "t h w 3"]:
    return np.stack([resize_image(image, size or image.shape[:2]) for image in images])


def unit_range(frames: UInt8[Array | np.ndarray, "t h w 3"]) -> Frames:
    return jnp.asarray(frames, jnp.float32) / 255


def _spread(length: int, count: int) -> list[int]:
    return np.unique(np.linspace(0, length - 1, count).round().astype(int)).tolist()


def _read(
    files: Files, images: list[np.ndarray], size: Size | None, read_truth: Callable[[Path], GroundTruth]
) -> Example:
    truth = read_truth(files.flow) if files.flow and files.flow.exists() else None
    h, w = images[0].shape[:2]
    for path, array in zip([*files.frames, files.flow], [*images, truth and truth.flow], strict=True):
        if array is not None and array.shape[:2] != (h, w):
            raise InputError(
                f"{path} is {array.shape[0]}×{array.shape[1]}, but {files.frames[0]} is {h}×{w}.\n"
                "The files of an example must have one size."
            )
    if truth is not None and (wild := np.abs(truth.flow) >= _FASTEST).any():
        valid = np.asarray(truth.valid) & ~wild.any(-1)
        truth = GroundTruth(np.where(valid[..., None], truth.flow, np.float32(0)), valid)
    return Example(files.name, stack_frames(images, size), truth)
