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
from jaxtyping import Array, PRNGKeyArray
from tqdm import tqdm

from jaxflow.arrays import Flow, Frames, Overlay, Patch, Size, size_of
from jaxflow.attack.physical import Physical, filmed
from jaxflow.attack.placement import Placement
from jaxflow.data.dataset import Dataset, Example, unit_range
from jaxflow.data.loader import prefetch
from jaxflow.defenses import Pipeline
from jaxflow.errors import InputError
from jaxflow.evaluation.metrics import attacked_error, quality, robustness
from jaxflow.evaluation.views import View, make_view
from jaxflow.ops.batching import over_axis
from jaxflow.ops.memory import in_turn, make_room_for_programs

NO_PATCH = "none"
_CPU_BATCH, _ACCELERATOR_BATCH = 1, 4


class Score(NamedTuple):
    """Quality is that of the defended network on the clean frames."""

    example: str
    defense: str
    patch: str
    quality_epe: float | None  # None without ground truth
    outlier_percent: float | None
    robustness_epe: float | None  # None without a patch
    attacked_epe: float | None  # None without either


MEASURES = Score._fields[3:]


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
    batch_size: int | None = None,
    progress: bool = False,
) -> Evaluation:
    """Quality and robustness for each example, pipeline and patch, in full float32, on all of this host's devices.

    An example's pose follows from the seed and its name, so every patch and pipeline meets the same one.
    Up to `batch_size` flows are computed at once on a device: by default 4, or 1 on a CPU.
    """
    result = Evaluation([], {})
    parts = score_examples(pipelines, patches, dataset, placement or Placement(), seed, batch_size)
    for part in tqdm(parts, "Scoring", len(dataset), unit="pair", disable=not progress):
        result.scores.extend(part.scores)
        result.views.update(part.views)
    return result


def score_examples(
    pipelines: Mapping[str, Pipeline],
    patches: Mapping[str, Patch],
    dataset: Dataset,
    placement: Placement,
    seed: int,
    batch_size: int | None,
    start: int = 0,
) -> Iterator[Evaluation]:
    """`evaluate`, an example at a time, from the one at `start`. The devices take examples in turn."""
    if NO_PATCH in patches:
        raise InputError(f"The patch name {NO_PATCH!r} stands for the clean frames. Choose another.")
    devices, checked_sizes = jax.local_devices(), set()
    batch = _flows_at_once(batch_size, len(patches))
    replicas = [jax.device_put([*pipelines.values()], device) for device in devices]
    on_host = jax.device_get([*patches.values()])
    make_room_for_programs()

    def score(numbered: tuple[int, Example]) -> Evaluation:
        index, example = numbered
        turn = index % len(devices)
        if (size := size_of(example.frames)) not in checked_sizes:
            for patch in patches.values():
                placement.check(patch, size)
            for pipeline in replicas[turn]:
                check_memory(pipeline, size, len(patches), batch_size, turn)
            checked_sizes.add(size)
        with jax.default_device(devices[turn]), full_precision():
            key = pose_key(seed, example.name)
            posed = (placement.place(key, patch, size) for patch in on_host)
            overlays = {NO_PATCH: jnp.zeros((*size, 4)), **dict(zip(patches, posed, strict=True))}
            here = dict(zip(pipelines, replicas[turn], strict=True))
            # Bound to the device, or the network would compile again for a defense that holds arrays.
            example = example._replace(frames=jax.device_put(example.frames, devices[turn]))
            return _score_example(here, overlays, example, placement.physical, key, batch, with_views=index == 0)

    examples = prefetch(dataset.__getitem__, range(start, len(dataset)))
    return prefetch(score, enumerate(examples, start), threads=len(devices))


def check_memory(pipeline: Pipeline, size: Size, patches: int, batch_size: int | None, turn: int = 0) -> None:
    """Refuse frames too large to score. The program that this compiles is the one that scoring runs."""
    device = jax.local_devices()[turn]
    with jax.default_device(device), full_precision():
        jax.device_put(pipeline, device).check_memory(size, _flows_at_once(batch_size, patches), device)


def pose_key(seed: int, example: str) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.key(seed), np.uint32(zlib.crc32(os.fsencode(example))))


def _flows_at_once(batch_size: int | None, patches: int) -> int:
    return min(batch_size or (_CPU_BATCH if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH), patches + 1)


def _score_example(
    pipelines: Mapping[str, Pipeline],
    overlays: Mapping[str, Overlay],
    example: Example,
    physical: Physical,
    key: PRNGKeyArray,
    batch_size: int,
    with_views: bool,
) -> Evaluation:
    frames, pending, views = unit_range(example.frames), [], {}
    truth = example.truth if example.truth is not None and example.truth.valid.any() else None
    on_device = jax.device_put(truth)
    for defense, pipeline in pipelines.items():
        # A moving patch needs the clean flow first. Otherwise that goes into a batch with the others.
        flows = {NO_PATCH: pipeline(frames, key=key)} if physical.moving and len(overlays) > 1 else {}
        motions, films = {}, {}
        for name, overlay in overlays.items():
            motions[name], films[name] = filmed(physical, key, overlay, flows.get(NO_PATCH), len(frames))
        rest = {name: film for name, film in films.items() if name not in flows}
        flows.update(zip(rest, _flows(pipeline, frames, [*rest.values()], key, batch_size), strict=True))
        clean = (None, None) if truth is None else quality(flows[NO_PATCH], on_device)
        for name in list(overlays)[1:]:
            moved = robustness(flows[NO_PATCH], flows[name], overlays[name])
            wrong = None if truth is None else attacked_error(flows[name], on_device, overlays[name], motions[name])
            pending.append((defense, name, (*clean, moved, wrong)))
        if len(overlays) == 1:
            pending.append((defense, NO_PATCH, (*clean, None, None)))
        for name, overlay in overlays.items() if with_views else ():
            seen = pipeline.defended(frames, films[name], key)[-2]
            views[defense, name] = make_view(seen, flows[name], overlay, truth)
    # Fetched only now, so that the device has the whole example queued.
    return Evaluation([Score(example.name, *row[:2], *jax.tree.map(float, row[2])) for row in pending], views)


def _flows(
    pipeline: Pipeline, frames: Frames, overlays: Sequence[Array], key: PRNGKeyArray, batch_size: int
) -> Iterator[Flow]:
    """In batches of one size, so that the network compiles once for all defenses.

    A random defense draws the same numbers for each, so that its noise is not counted as a patch's work.
    """
    size = math.ceil(len(overlays) / math.ceil(len(overlays) / batch_size))
    for start in range(0, len(overlays), size):
        batch = list(overlays[start : start + size])
        filled = jnp.stack(batch + batch[-1:] * (size - len(batch)))
        yield from in_turn(over_axis(lambda overlay: pipeline(frames, overlay, key))(filled))[: len(batch)]
