"""The training loop: a population of patches, fed from a dataset."""

import collections
import dataclasses
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from jaxflow import defaults
from jaxflow.arrays import Patch, size_of
from jaxflow.attack import Attack, Setting
from jaxflow.attack.step import Clock, Run
from jaxflow.data.dataset import Dataset
from jaxflow.data.loader import prefetch, training_index
from jaxflow.defenses import Pipeline
from jaxflow.errors import InputError
from jaxflow.ops import memory
from jaxflow.runs.checkpoints import State, latest_step, restore_state, save_state
from jaxflow.runs.cohort import Cohort, first_state, runs_of
from jaxflow.runs.layout import BY_SEED, EVERYWHERE, Layout, prepare_all, update_all

# One run keeps a CPU busy, and the settings share their clean flow either way. An accelerator needs many.
_CPU_POPULATION, _ACCELERATOR_POPULATION = 1, 16


class TrainedPatch(NamedTuple):
    seed: int
    setting: Setting
    patch: Patch
    losses: Float[np.ndarray, " steps"]  # NaN where a step was skipped
    fault: str | None  # in plain words, if the training cannot be trusted


def train_patches(
    pipeline: Pipeline | Sequence[Pipeline],
    dataset: Dataset,
    attack: Attack | None = None,
    *,
    settings: Sequence[Setting] = (Setting(),),
    seeds: Sequence[int] = (0,),
    steps: int = defaults.STEPS,
    population: int | None = None,
    progress: bool = False,
) -> list[TrainedPatch]:
    """Train a patch for each seed and setting on all of this host's devices, against one pipeline or several.

    Frames are stretched to the size of the dataset's first. A run's result does not depend on the others.
    `population` is the most runs on a device at once; fewer are taken if they do not fit into its memory.
    """
    pipelines = [pipeline] if isinstance(pipeline, Pipeline) else pipeline
    trainer = Trainer(pipelines, dataset, attack or Attack(), settings, steps, len(seeds), population)
    return [run for row in trainer.train(seeds, label="Training" if progress else None) for run in row]


class Trainer:
    """Compiles the step once, for a number of seeds; then trains any of them."""

    def __init__(
        self,
        pipelines: Sequence[Pipeline],
        dataset: Dataset,
        attack: Attack,
        settings: Sequence[Setting],
        steps: int,
        seed_count: int,
        population: int | None = None,
    ) -> None:
        memory.make_room_for_programs()
        first = dataset.frames(0)
        attack.check(size_of(first))
        self.shape, self.dataset = first.shape, dataclasses.replace(dataset, size=size_of(first))
        self.attack, self.settings, self.steps = attack, settings, steps
        self._in_flight: Any = None
        leaves, structure = jax.tree.flatten((list(pipelines), attack))
        population = population or (_CPU_POPULATION if jax.default_backend() == "cpu" else _ACCELERATOR_POPULATION)
        while True:
            self.layout = Layout.plan(seed_count, len(settings), population)
            self.leaves = self.layout.put(leaves, EVERYWHERE)
            needed, limit = self._compile(structure), memory.bytes_to_spare(self.layout.mesh.size)
            if needed <= limit:
                return
            if self.layout.population == 1:
                remedy = "Lower size or batch, or train on a crop."
                raise InputError(f"{memory.shortage('One step', needed, limit)}\n{remedy}")
            population = max(self.layout.population * limit // needed, 1)

    def train(
        self,
        seeds: Sequence[int],
        checkpoints: Path | None = None,
        checkpoint_seconds: float = defaults.CHECKPOINT_SECONDS,
        label: str | None = None,
    ) -> Iterator[list[TrainedPatch]]:
        """Yield each seed's runs as they finish, going on from the checkpoints if there are any."""
        by_step = collections.defaultdict(list)
        for seed in seeds:
            by_step[latest_step(checkpoints / str(seed)) if checkpoints else 0].append(seed)
        done = sum(step * len(waiting) for step, waiting in by_step.items())
        with tqdm(desc=label, total=self.steps * len(seeds), initial=done, unit="step", disable=not label) as bar:
            for step, waiting in by_step.items():
                for start in range(0, len(waiting), self.layout.seeds):
                    some = waiting[start : start + self.layout.seeds]
                    folders = [checkpoints / str(seed) for seed in some] if checkpoints else []
                    states = [restore_state(folder, step) for folder in folders if step]
                    states = states or [first_state(self.attack, self.settings, seed) for seed in some]
                    cohort = Cohort(self.layout, self.attack, self.settings, some, states)
                    self._run(cohort, some, folders, checkpoint_seconds, bar)
                    yield from map(self._results, some, cohort.states())

    def _compile(self, structure: Any) -> int:
        """Returns the bytes that an update takes on a device."""
        cohort = Cohort(self.layout, self.attack, self.settings, [0], [first_state(self.attack, self.settings, 0)])
        pixels = self.layout.put(np.zeros((self.layout.seeds, self.attack.batch, *self.shape), np.uint8), BY_SEED)
        shared = self.layout.mesh, structure, self.leaves, self._clock(0), cohort.seeds
        self._prepare = prepare_all.lower(*shared, pixels).compile()
        self._update = update_all.lower(*shared, self._prepare.out_info, cohort.chunks[0]).compile()
        return memory.bytes_needed(self._update)

    def _run(self, cohort: Cohort, seeds: Sequence[int], folders: Sequence[Path], seconds: float, bar: tqdm) -> None:
        def read(step: int) -> jax.Array:
            places = range(step * self.attack.batch, (step + 1) * self.attack.batch)
            frames = [[self.dataset.frames(training_index(len(self.dataset), s, p)) for p in places] for s in seeds]
            return self.layout.put(np.array([frames[row] for row in cohort.rows]), BY_SEED)

        def save() -> float:
            for folder, state in zip(folders, cohort.states(), strict=False):
                save_state(folder, cohort.step, state)
            return time.monotonic()

        saved, first = time.monotonic(), cohort.step
        try:
            for pixels in prefetch(read, range(first, self.steps)):
                self._step(cohort, pixels)
                if (loss := cohort.loss) is not None:
                    bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
                bar.update(len(seeds))
                if folders and time.monotonic() - saved >= seconds:
                    saved = save()
        except (KeyboardInterrupt, InputError):
            if cohort.step > first:
                save()
            raise
        finally:
            jax.block_until_ready(self._in_flight)  # exiting with a host callback in flight aborts the process

    def _step(self, cohort: Cohort, pixels: jax.Array) -> None:
        self._in_flight = self._prepare(self.leaves, self._clock(cohort.step), cohort.seeds, pixels)
        batch, chunks, losses = memory.in_turn(self._in_flight), cohort.chunks, []
        for update in range(self.attack.updates):
            shared = self.leaves, self._clock(cohort.step, update), cohort.seeds, batch
            self._in_flight = [memory.in_turn(self._update(*shared, chunk)) for chunk in chunks]
            chunks, loss = zip(*self._in_flight, strict=True)
            losses.append(loss)
        cohort.advance(chunks, losses[0])

    def _clock(self, step: int, update: int = 0) -> Clock:
        return self.layout.put(Clock(*np.array([step, self.steps, update], np.int32)), EVERYWHERE)

    def _results(self, seed: int, state: State) -> list[TrainedPatch]:
        first = runs_of(self.attack, self.settings, first_state(self.attack, self.settings, seed))
        runs = runs_of(self.attack, self.settings, state)
        patches = jax.vmap(Run.patch, (0, None))(runs, self.attack)
        moved = np.any(runs.parameters != first.parameters, (1, 2, 3))
        return [
            TrainedPatch(seed, setting, patches[index], losses, _fault(losses, bool(moved[index])))
            for index, (setting, losses) in enumerate(zip(self.settings, state["losses"], strict=True))
        ]


def _fault(losses: np.ndarray, moved: bool) -> str | None:
    if skipped := int(np.isnan(losses).sum()):
        return f"The loss or its gradient was not finite in {skipped} of {len(losses)} steps, which were skipped."
    if not moved:
        return "The patch never changed: no gradient leads away from its start. Try another box or defense setting."
    if len(losses) > 1 and np.ptp(losses) == 0:
        return "The loss never moved: the patch has no effect on this flow."
    return None
