"""Scoring every patch against every pipeline on a dataset."""

import math
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from jaxflow import defaults
from jaxflow.arrays import Flow, Frames, Overlay, Patch, size_of
from jaxflow.attack.placement import Placement
from jaxflow.data.dataset import Dataset, Example, unit_range
from jaxflow.data.loader import prefetch
from jaxflow.defenses import Pipeline
from jaxflow.errors import InputError
from jaxflow.evaluation.metrics import quality, robustness

NO_PATCH = "none"


class Score(NamedTuple):
    """A row of results.csv. Quality is that of the defended network on the clean frames."""

    example: str
    defense: str
    patch: str
    quality_epe: float | None  # None without ground truth
    outlier_percent: float | None
    robustness_epe: float | None  # None without a patch


class View(NamedTuple):
    """What a network saw, and what it answered."""

    frame: np.ndarray
    flow: np.ndarray


class Evaluation(NamedTuple):
    scores: list[Score]
    views: dict[tuple[str, str], View]  # of the first example, by (defense, patch); NO_PATCH is the clean one

    def mean(self, measure: str, defense: str, patch: str) -> float | None:
        """The mean of a column of `Score` over the examples that have it."""
        values = [getattr(score, measure) for score in self.scores if (score.defense, score.patch) == (defense, patch)]
        values = [value for value in values if value is not None]
        return float(np.mean(values)) if values else None


def full_precision() -> AbstractContextManager:
    """True float32: by default an accelerator rounds the inputs of every product."""
    return jax.default_matmul_precision("highest")


def evaluate(
    pipelines: Mapping[str, Pipeline],
    patches: Mapping[str, Patch],
    dataset: Dataset,
    *,
    placement: Placement | None = None,
    seed: int = 0,
    batch_size: int = defaults.EVALUATION_BATCH,
    progress: bool = False,
) -> Evaluation:
    """Quality and robustness for each example, pipeline and patch, in full float32.

    An example's pose follows from the seed and its name, so every patch and pipeline meets the same one.
    Up to `batch_size` flows are computed at once.
    """
    if NO_PATCH in patches:
        raise InputError(f"The patch name {NO_PATCH!r} stands for the clean frames. Choose another.")
    placement = placement or Placement()
    result, checked_sizes = Evaluation([], {}), set()
    examples = prefetch(dataset.__getitem__, range(len(dataset)))
    with full_precision():
        for example in tqdm(examples, "Scoring", len(dataset), unit="pair", disable=not progress):
            frames = unit_range(example.frames)
            size = size_of(frames)
            if size not in checked_sizes:
                checked_sizes.add(size)
                for patch in patches.values():
                    placement.check(patch, size)
            key = jax.random.fold_in(jax.random.key(seed), np.uint32(zlib.crc32(os.fsencode(example.name))))
            overlays = {NO_PATCH: jnp.zeros((*size, 4))}
            overlays |= {name: placement.place(key, patch, size) for name, patch in patches.items()}
            first, pending = not result.scores, []
            for defense, pipeline in pipelines.items():
                flows = dict(zip(overlays, _flows(pipeline, frames, [*overlays.values()], batch_size), strict=True))
                pending += _measure(example, defense, flows, overlays)
                for name in overlays if first else ():
                    seen = pipeline.defended(frames, overlays[name])[-2]
                    result.views[defense, name] = View(np.asarray(seen), np.asarray(flows[name]))
            # Fetched only now, so that the device has the whole example queued.
            result.scores.extend(Score(*row[:3], *jax.tree.map(float, row[3:])) for row in pending)
    return result


def _flows(pipeline: Pipeline, frames: Frames, overlays: Sequence[Overlay], batch_size: int) -> Iterator[Flow]:
    """In batches of one size, so that the network compiles once for all defenses."""
    size = math.ceil(len(overlays) / math.ceil(len(overlays) / batch_size))
    for start in range(0, len(overlays), size):
        batch = list(overlays[start : start + size])
        filled = jnp.stack(batch + batch[-1:] * (size - len(batch)))
        yield from jax.vmap(pipeline, (None, 0))(frames, filled)[: len(batch)]


def _measure(example: Example, defense: str, flows: Mapping[str, Flow], overlays: Mapping[str, Overlay]) -> list[tuple]:
    clean, truth = flows[NO_PATCH], example.truth
    errors = quality(clean, truth) if truth is not None and truth.valid.any() else (None, None)
    moved = {name: robustness(clean, flows[name], overlays[name]) for name in flows if name != NO_PATCH}
    return [(example.name, defense, name, *errors, value) for name, value in (moved or {NO_PATCH: None}).items()]
