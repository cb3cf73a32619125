"""The training loop: a population of runs, fed from a dataset."""

import collections
import dataclasses
import functools
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxflow.arrays import Patch, size_of
from jaxflow.attack.objective import Objective, patch_objective
from jaxflow.attack.optimizers import parameters_of, stack_settings
from jaxflow.attack.step import RunState, StepCounter, first_state
from jaxflow.data.dataset import Dataset, unit_range
from jaxflow.data.loader import prefetch, training_index
from jaxflow.defenses import Pipeline
from jaxflow.defenses.failures import naming_pairs
from jaxflow.descriptions import Attack, Setting, Training
from jaxflow.descriptions.components import protocol_values
from jaxflow.errors import InputError
from jaxflow.ops import memory
from jaxflow.progress import Callback, reporting, silent
from jaxflow.runs.batch import RunBatch, restored_runs
from jaxflow.runs.checkpoints import State, latest_step, restore_state, save_state
from jaxflow.runs.layout import BY_SEED, EVERYWHERE, Layout, prepare_all, update_all
from jaxflow.runs.process import tune_process
from jaxflow.threats.patterns import with_pose

# One run keeps a CPU busy, and the settings share their clean flow either way. An accelerator needs many.
_CPU_POPULATION, _ACCELERATOR_POPULATION = 1, 16


class Trained(NamedTuple):
    seed: int
    setting: Setting
    parameters: np.ndarray
    losses: Float[np.ndarray, " steps"]  # NaN where a step was skipped
    fault: str | None  # in plain words, if the training cannot be trusted


class TrainedPatch(NamedTuple):
    """As `Trained`, with an RGBA patch for the parameters."""

    seed: int
    setting: Setting
    patch: Patch
    losses: Float[np.ndarray, " steps"]
    fault: str | None


def train_patches(
    pipeline: Pipeline | Sequence[Pipeline],
    dataset: Dataset,
    attack: Attack | None = None,
    *,
    settings: Sequence[Setting] = (),
    seeds: Sequence[int] = (0,),
    steps: int | None = None,
    population: int | None = None,
    progress: bool = False,
) -> list[TrainedPatch]:
    """Train a patch for each seed and setting on all of this host's devices, against one pipeline or several.

    The setting and the steps are by default those of the attack's protocol. Frames are stretched to the size of the
    dataset's first. `population` is the most runs on a device at once; fewer are taken if they do not fit.
    """
    tune_process()
    attack = attack or Attack()
    objective = patch_objective([pipeline] if isinstance(pipeline, Pipeline) else pipeline, attack)
    settings = settings or [Setting(**protocol_values(Setting, attack.protocol))]
    steps = steps or protocol_values(Training, attack.protocol)["steps"]
    trainer = Trainer(objective, dataset, settings, steps, len(seeds), population)
    groups = trainer.train(seeds, callback=None if progress else silent)
    return [as_trained_patch(objective.threat, run) for group in groups for run in group]


def as_trained_patch(threat: Any, run: Trained) -> TrainedPatch:
    patch = with_pose(np.dstack([run.parameters, threat.alpha]), threat.placement.coarse)
    return TrainedPatch(run.seed, run.setting, patch, run.losses, run.fault)


class Trainer:
    """Compiles the step once, for a number of seeds; then trains any of them."""

    def __init__(
        self,
        objective: Objective,
        dataset: Dataset,
        settings: Sequence[Setting],
        steps: int,
        seed_count: int,
        population: int | None = None,
    ) -> None:
        memory.make_room_for_programs()
        first = dataset.frames(0)
        objective.check(size_of(first))
        self.shape, self.dataset = first.shape, dataclasses.replace(dataset, size=size_of(first))
        self.objective, self.settings, self.steps = objective, settings, steps
        self.optimizers, self._stacked = stack_settings(settings)
        self._in_flight: Any = None
        leaves, structure = jax.tree.flatten(objective)
        population = population or (_CPU_POPULATION if jax.default_backend() == "cpu" else _ACCELERATOR_POPULATION)
        while True:
            self.layout = Layout.plan(seed_count, len(settings), population)
            self.leaves = self.layout.put(leaves, EVERYWHERE)
            try:
                needed, limit = self._compile(structure), memory.bytes_to_spare(self.layout.mesh.size)
            except jax.errors.JaxRuntimeError as error:  # A TPU's compiler refuses a program that does not fit.
                if not memory.is_exhausted(error) or self.layout.population == 1:
                    raise
                population = self.layout.population // 2
                continue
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
        checkpoint_seconds: float = math.inf,
        callback: Callback = silent,
        task: str = "Training",
    ) -> Iterator[list[Trained]]:
        """Yield each seed's runs as they finish, going on from the checkpoints if there are any."""
        by_step = collections.defaultdict(list)
        for seed in seeds:
            by_step[latest_step(checkpoints / str(seed)) if checkpoints else 0].append(seed)
        done = sum(step * len(waiting) for step, waiting in by_step.items())
        with reporting(callback, task, self.steps * len(seeds), "step", done) as advance:
            for step, waiting in by_step.items():
                for start in range(0, len(waiting), self.layout.seeds):
                    some = waiting[start : start + self.layout.seeds]
                    folders = [checkpoints / str(seed) for seed in some] if checkpoints else []
                    batch = self.batch_of(some, [restore_state(folder, step) for folder in folders if step])
                    with naming_pairs(functools.partial(self._pairs_at_work, batch, some)):
                        self._run(batch, some, folders, checkpoint_seconds, advance)
                    yield from map(self._results, some, batch.states())

    def batch_of(self, seeds: Sequence[int], states: Sequence[State] = ()) -> RunBatch:
        """The runs of the seeds at their start, or else in the given states."""
        runs = [self._first_runs(seed) for seed in seeds]
        if not states:
            return RunBatch(self.layout, seeds, runs, np.zeros((len(seeds), len(self.settings), 0)))
        losses = np.stack([state["losses"] for state in states])
        return RunBatch(self.layout, seeds, list(map(restored_runs, runs, states)), losses)

    def _first_runs(self, seed: int) -> RunState:
        return _first_runs(dataclasses.replace(self.objective, pipelines=[]), self.optimizers, self._stacked, seed)

    def _compile(self, structure: Any) -> int:
        """Returns the bytes that an update takes on a device."""
        batch, shape = self.batch_of([0]), (self.layout.seeds, self.objective.sampling.batch, *self.shape)
        mesh, shared = self.layout.mesh, (self.leaves, self._counter(0), batch.seeds)
        pixels = self.layout.put(np.zeros(shape, np.uint8), BY_SEED)
        with jax.default_matmul_precision(self.objective.precision):
            self._prepare = prepare_all.lower(mesh, structure, *shared, pixels).compile()
            arguments = *shared, self._prepare.out_info, batch.chunks[0]
            self._update = update_all.lower(mesh, structure, self.optimizers, *arguments).compile()
        return memory.bytes_needed(self._update)

    def _run(self, batch: RunBatch, seeds: Sequence[int], folders: list[Path], seconds: float, advance: Any) -> None:
        def read(step: int) -> jax.Array:
            places = range(step * self.objective.sampling.batch, (step + 1) * self.objective.sampling.batch)
            frames = [[self.dataset.frames(training_index(len(self.dataset), s, p)) for p in places] for s in seeds]
            return self.layout.put(np.array([frames[row] for row in batch.rows]), BY_SEED)

        def save() -> float:
            for folder, state in zip(folders, batch.states(), strict=False):
                save_state(folder, batch.step, state)
            return time.monotonic()

        saved, first = time.monotonic(), batch.step
        try:
            for pixels in prefetch(read, range(first, self.steps)):
                self._step(batch, pixels)
                if math.isnan(batch.loss or 0):  # of the step before this one
                    self._check_defense(self._examples(seeds, batch.step - 2))
                advance(len(seeds), batch.loss)
                if folders and time.monotonic() - saved >= seconds:
                    saved = save()
        except (KeyboardInterrupt, InputError):
            if batch.step > first:
                save()
            raise
        finally:
            jax.block_until_ready(self._in_flight)  # exiting with a host callback in flight aborts the process

    def _step(self, batch: RunBatch, pixels: jax.Array) -> None:
        self._in_flight = self._prepare(self.leaves, self._counter(batch.step), batch.seeds, pixels)
        examples, chunks, losses = memory.in_turn(self._in_flight), batch.chunks, []
        for update in range(self.objective.sampling.updates):
            shared = self.leaves, self._counter(batch.step, update), batch.seeds, examples
            self._in_flight = [memory.in_turn(self._update(*shared, chunk)) for chunk in chunks]
            chunks, loss = zip(*self._in_flight, strict=True)
            losses.append(loss)
        batch.advance(chunks, losses[0])

    def _examples(self, seeds: Sequence[int], step: int) -> list[int]:
        places = range(step * self.objective.sampling.batch, (step + 1) * self.objective.sampling.batch)
        return [training_index(len(self.dataset), seed, place) for seed in seeds for place in places]

    def _pairs_at_work(self, batch: RunBatch, seeds: Sequence[int]) -> list[str]:
        """An accelerator reports a failure up to one step late."""
        steps = range(max(batch.step - (jax.default_backend() != "cpu"), 0), batch.step + 1)
        return [self.dataset.names[index] for step in steps for index in self._examples(seeds, step)]

    def _check_defense(self, examples: Sequence[int]) -> None:
        """A NaN that one run's patch causes costs that run a step. One on clean frames would cost every run's."""
        for index in examples:
            with naming_pairs([self.dataset.names[index]]):
                self.objective.pipelines[0].check_defense(unit_range(self.dataset.frames(index)), jax.random.key(0))

    def _counter(self, step: int, update: int = 0) -> StepCounter:
        return self.layout.put(StepCounter(*np.array([step, self.steps, update], np.int32)), EVERYWHERE)

    def _results(self, seed: int, state: State) -> list[Trained]:
        first = self._first_runs(seed)
        last = restored_runs(first, state).variables
        parameters = np.asarray(jax.vmap(parameters_of)(first.setting, last))
        return [
            Trained(seed, setting, parameters[i], losses, _fault(losses, bool(np.any(last[i] != first.variables[i]))))
            for i, (setting, losses) in enumerate(zip(self.settings, state["losses"], strict=True))
        ]


@jax.jit(static_argnums=1)
def _first_runs(objective: Objective, optimizers: tuple, settings: Any, seed: Any) -> RunState:
    return jax.vmap(lambda setting: first_state(objective, optimizers, setting, seed))(settings)


def _fault(losses: np.ndarray, moved: bool) -> str | None:
    if skipped := int(np.isnan(losses).sum()):
        return f"The loss or its gradient was not finite in {skipped} of {len(losses)} steps, which were skipped."
    if not moved:
        return "The patch never changed: no gradient leads away from its start. Try another box or defense setting."
    if len(losses) > 1 and np.ptp(losses) == 0:
        return "The loss never moved: the patch has no effect on this flow."
    return None
