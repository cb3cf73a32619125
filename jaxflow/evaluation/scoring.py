"""Scoring every perturbation against every pipeline on a dataset."""

import math
import os
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxflow.arrays import Flow, Frames, Mask, Patch, Size, size_of
from jaxflow.data.dataset import Dataset, Example, unit_range
from jaxflow.data.flow_files import GroundTruth
from jaxflow.data.loader import prefetch
from jaxflow.defenses import Pipeline
from jaxflow.defenses.failures import naming_pairs
from jaxflow.descriptions import Placement
from jaxflow.errors import InputError
from jaxflow.evaluation.metrics import attacked_error, clean_errors, robustness_error, scene_error
from jaxflow.evaluation.views import View, make_view
from jaxflow.ops.batching import over_axis
from jaxflow.ops.memory import in_turn, make_room_for_programs
from jaxflow.progress import reporting, silent
from jaxflow.threats import Perturbation, posed
from jaxflow.threats.goal import target_flow

NO_PATCH = "none"
_CPU_BATCH, _ACCELERATOR_BATCH = 1, 4


class Score(NamedTuple):
    """`quality_epe` is the clean EPE of the defended network, and `outlier_percent` its Fl-all."""

    example: str
    defense: str
    patch: str
    quality_epe: float | None  # None without ground truth
    outlier_percent: float | None
    robustness_epe: float | None  # None without a patch
    attacked_epe: float | None  # None without either
    attacked_scene_epe: float | None  # likewise
    target_epe: float | None = None  # None unless the threat has a target

    @property
    def is_finite(self) -> bool:
        return all(math.isfinite(value) for value in self[3:] if value is not None)


MEASURES = Score._fields[3:]


class PairThreat(NamedTuple):
    """A threat that acts on each pair as it comes."""

    attack: Callable[[Pipeline, Frames, PRNGKeyArray, Example], tuple[Frames, Mask]]
    target: Any = None


class Scores(NamedTuple):
    scores: list[Score]
    views: dict[tuple[str, str], View]  # of the first example, by (defense, patch); NO_PATCH is the clean one

    def mean(self, measure: str, defense: str, patch: str) -> float | None:
        """The mean of a column of `Score` over the examples that have it."""
        values = [getattr(score, measure) for score in self.scores if (score.defense, score.patch) == (defense, patch)]
        values = [value for value in values if value is not None]
        return float(np.mean(values)) if values else None

    def checked(self) -> "Scores":
        """Refuse a flow that is not finite, since no mean or verdict over it would be right."""
        for score in self.scores:
            if not score.is_finite:
                raise InputError(
                    f"The flow of the pair {score.example} is NaN or infinite with the defense {score.defense}.\n"
                    "Mend the defense or the network for such frames."
                )
        return self


def full_precision() -> AbstractContextManager:
    """True float32: by default an accelerator rounds the inputs of every product."""
    return jax.default_matmul_precision("highest")


def evaluate(
    pipelines: Mapping[str, Pipeline],
    patches: Mapping[str, Patch | Perturbation],
    dataset: Dataset,
    *,
    placement: Placement | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    progress: bool = False,
) -> Scores:
    """Score each example, pipeline and patch in full float32, on all of this host's devices.

    An example's pose follows from the seed and its name, so every patch and pipeline meets the same one.
    Up to `batch_size` flows are computed at once on a device: by default 4, or 1 on a CPU.
    """
    named = {n: p if isinstance(p, Perturbation) else posed(p, placement or Placement()) for n, p in patches.items()}
    result = Scores([], {})
    with reporting(None if progress else silent, "Scoring", len(dataset), "pair") as advance:
        for part in score_examples(pipelines, named, dataset, seed, batch_size):
            result.scores.extend(part.checked().scores)
            result.views.update(part.views)
            advance()
    return result


def score_examples(
    pipelines: Mapping[str, Pipeline],
    perturbations: Mapping[str, Perturbation],
    dataset: Dataset,
    seed: int,
    batch_size: int | None,
    start: int = 0,
    stand_in: Pipeline | None = None,
    threats: Mapping[str, PairThreat] | None = None,
) -> Iterator[Scores]:
    """`evaluate`, an example at a time, from the one at `start`. The devices take examples in turn.

    The clean flow of `stand_in`, if that is given, takes the place of the ground truth.
    """
    if NO_PATCH in perturbations:
        raise InputError(f"The patch name {NO_PATCH!r} stands for the clean frames. Choose another.")
    devices, checked_sizes = jax.local_devices(), set()
    count = len(perturbations) + len(threats or ())
    batch = _flows_at_once(batch_size, count)
    shared = OrderedDict(pipelines), OrderedDict(perturbations), stand_in
    replicas = [jax.device_put(shared, device) for device in devices]
    make_room_for_programs()

    def score(numbered: tuple[int, Example]) -> Scores:
        index, example = numbered
        turn = index % len(devices)
        own_pipelines, own_perturbations, own_stand_in = replicas[turn]
        if (size := size_of(example.frames)) not in checked_sizes:
            for perturbation in perturbations.values():
                perturbation.threat.check(size)
            for pipeline in own_pipelines.values():
                with naming_pairs([example.name], tracing=True):
                    check_memory(pipeline, size, count, batch_size, turn)
            checked_sizes.add(size)
        with jax.default_device(devices[turn]), full_precision(), naming_pairs([example.name], tracing=True):
            # Bound to the device, or the network would compile again for a defense that holds arrays.
            example = example._replace(frames=jax.device_put(example.frames, devices[turn]))
            key = pose_key(seed, example.name)
            if own_stand_in:
                flow = np.asarray(own_stand_in(unit_range(example.frames)))
                example = example._replace(truth=GroundTruth(flow, np.ones(size, bool)))
            return _score_example(own_pipelines, own_perturbations, threats or {}, example, key, batch, index == 0)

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
    perturbations: Mapping[str, Perturbation],
    threats: Mapping[str, PairThreat],
    example: Example,
    key: PRNGKeyArray,
    batch_size: int,
    with_views: bool,
) -> Scores:
    frames, pending, views, given = unit_range(example.frames), [], {}, {}
    truth = example.truth if example.truth is not None and example.truth.valid.any() else None
    on_device, needs_flow = jax.device_put(truth), any(p.threat.needs_flow for p in perturbations.values())
    for defense, pipeline in pipelines.items():
        # The clean flow goes into a batch with the others, unless a threat needs it first.
        flows = {NO_PATCH: pipeline(frames, key, frames)} if needs_flow else {}
        attacked = {NO_PATCH: (frames, jnp.ones(size_of(frames), bool))}
        attacked |= {name: one.apply(frames, key, flows.get(NO_PATCH)) for name, one in perturbations.items()}
        labelled = example._replace(truth=truth)
        attacked |= {name: one.attack(pipeline, frames, key, labelled) for name, one in threats.items()}
        given[defense] = attacked
        rest = {name: inputs for name, (inputs, _) in attacked.items() if name not in flows}
        flows.update(zip(rest, _flows(pipeline, [*rest.values()], key, frames, batch_size), strict=True))
        clean = flows[NO_PATCH]
        errors = clean_errors(clean, on_device) if truth else (None, None)
        for name in (*perturbations, *threats):
            flow, visible, error, to_target = flows[name], attacked[name][1], None, None
            if truth and name in perturbations:
                error = attacked_error(flow, *perturbations[name].threat.ground_truth(on_device, key, clean))
            if name in threats and threats[name].target is not None:
                target, known = target_flow(pipeline, frames, threats[name].target)
                to_target = robustness_error(target, flow, visible & known)
            in_scene = scene_error(flow, on_device, visible) if truth else None
            moved = robustness_error(clean, flow, visible)
            pending.append((defense, name, (*errors, moved, error, in_scene, to_target)))
        if not perturbations and not threats:
            pending.append((defense, NO_PATCH, (*errors, None, None, None)))
        for name, (inputs, visible) in attacked.items() if with_views else ():
            views[defense, name] = make_view(pipeline.defended(inputs, key, frames)[-2], flows[name], visible, truth)
    # Fetched only now, so that the device has the whole example queued.
    scores = [Score(example.name, *row[:2], *jax.tree.map(float, row[2])) for row in pending]
    for score in (score for score in scores if not score.is_finite):
        for patch in (NO_PATCH, score.patch):
            pipelines[score.defense].check_defense(given[score.defense][patch][0], key, frames)
    return Scores(scores, views)


def _flows(pipeline: Pipeline, inputs: Sequence[Array], key: PRNGKeyArray, clean: Array, most: int) -> Iterator[Flow]:
    """In batches of one size, so that the network compiles once for all defenses.

    A random defense draws the same numbers for each, so that its noise is not counted as an attack's work.
    """
    size = math.ceil(len(inputs) / math.ceil(len(inputs) / most))
    for start in range(0, len(inputs), size):
        batch = list(inputs[start : start + size])
        filled = jnp.stack(batch + batch[-1:] * (size - len(batch)))
        yield from in_turn(over_axis(lambda frames: pipeline(frames, key, clean))(filled))[: len(batch)]
