"""What a step of fine-tuning sees: mirrored crops of the training pairs, each with its own part of the ground truth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from jaxflow.arrays import Size, size_of
from jaxflow.data import Dataset, Example, GroundTruth
from jaxflow.data.loader import training_index


class Batch(NamedTuple):
    pixels: UInt8[Array | np.ndarray, "*n t h w 3"]
    flow: Float[Array | np.ndarray, "*n h w 2"]
    known: Bool[Array | np.ndarray, "*n h w"]  # where the flow is ground truth
    draws: Int[Array | np.ndarray, "*n"]  # the number of each example in the training, which decides its pose


def read_batch(dataset: Dataset, crop: Size, seed: int, draws: Sequence[int]) -> Batch:
    """The seed and an example's number decide all about it, so that a resumed training sees the same ones."""
    examples = [
        _cropped(dataset[training_index(len(dataset), seed, draw)], crop, np.random.default_rng([seed, draw]))
        for draw in draws
    ]
    pixels, flows, known = map(np.stack, zip(*examples, strict=True))
    return Batch(pixels, flows, known, np.array(draws, np.int32))


def _cropped(example: Example, crop: Size, generator: np.random.Generator) -> tuple[np.ndarray, ...]:
    size = size_of(example.frames)
    truth = example.truth or GroundTruth(np.zeros((*size, 2), np.float32), np.zeros(size, bool))
    flow, known = GroundTruth(*map(np.asarray, truth)).at_size(size)
    top, left = generator.integers(0, np.subtract(size, crop) + 1)
    window = np.s_[top : top + crop[0], left : left + crop[1]]
    pixels, flow, known = np.asarray(example.frames)[:, *window], np.asarray(flow[window]), np.asarray(known[window])
    if generator.random() < 0.5:
        return pixels[:, :, ::-1], flow[:, ::-1] * np.array([-1, 1], np.float32), known[:, ::-1]
    return pixels, flow, known
