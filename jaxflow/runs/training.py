"""The training loop: a population of patches, fed from a dataset."""

import dataclasses
import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from jaxflow import defaults
from jaxflow.arrays import Patch, size_of
from jaxflow.attack import Attack, Setting, checkerboard
from jaxflow.attack.step import Run, population_step
from jaxflow.data.dataset import Dataset
from jaxflow.data.loader import prefetch, training_index
from jaxflow.defenses import Pipeline


class TrainedPatch(NamedTuple):
    seed: int
    setting: Setting
    patch: Patch
    losses: Float[np.ndarray, " steps"]  # NaN where a step was skipped
    fault: str | None  # in plain words, if the training cannot be trusted


def start_population(settings: Sequence[Setting], seed_count: int, patch_size: int) -> Run:
    """Runs stacked as [seeds, settings]."""
    runs = [Run.start(setting, patch_size) for setting in settings]
    return jax.tree.map(lambda *leaves: jnp.stack([jnp.stack(leaves)] * seed_count), *runs)


def train_patches(
    pipeline: Pipeline,
    dataset: Dataset,
    attack: Attack | None = None,
    *,
    settings: Sequence[Setting] = (Setting(),),
    seeds: Sequence[int] = (0,),
    steps: int = defaults.STEPS,
    progress: bool = False,
) -> list[TrainedPatch]:
    """Train a patch for each seed and setting, all in one program, on one example a step.

    Frames are stretched to the size of the dataset's first. A run's result does not depend on the others.
    """
    attack = attack or Attack()
    size = size_of(dataset[0].frames)
    dataset = dataclasses.replace(dataset, size=size)
    attack.placement.check(checkerboard(attack.patch_size), size)

    def read(step: int) -> jax.Array:
        frames = [dataset[training_index(len(dataset), seed, step)].frames for seed in seeds]
        return jnp.stack(frames)

    runs = first = start_population(settings, len(seeds), attack.patch_size)
    losses = np.empty((steps, len(seeds), len(settings)), np.float32)
    seed_array, previous = jnp.array(seeds), None
    with tqdm(desc="Training", total=steps, unit="step", disable=not progress) as bar:
        try:
            for step, pixels in enumerate(prefetch(read, range(steps))):
                runs, loss = population_step(pipeline, attack, runs, pixels, seed_array, jnp.int32(step))
                # Wait for the step before, not for this one, so that the device is never idle.
                if previous is not None:
                    losses[step - 1] = previous
                    bar.set_postfix_str(f"loss {losses[step - 1].mean():.3f}", refresh=False)
                    bar.update()
                previous = loss
        finally:
            jax.block_until_ready(runs)  # exiting with a host callback in flight aborts the process
        losses[-1:] = previous
        bar.update()

    trained = []
    for (i, seed), (j, setting) in itertools.product(enumerate(seeds), enumerate(settings)):
        run = jax.tree.map(operator.itemgetter((i, j)), runs)
        moved = bool((run.parameters != first.parameters[i, j]).any())
        trained.append(TrainedPatch(seed, setting, run.patch(), losses[:, i, j], _fault(losses[:, i, j], moved)))
    return trained


def _fault(losses: np.ndarray, moved: bool) -> str | None:
    if skipped := int(np.isnan(losses).sum()):
        return f"The loss or its gradient was not finite in {skipped} of {len(losses)} steps, which were skipped."
    if not moved:
        return "The patch never changed: no gradient leads away from its start. Try another box or defense setting."
    if len(losses) > 1 and np.ptp(losses) == 0:
        return "The loss never moved: the patch has no effect on this flow."
    return None
