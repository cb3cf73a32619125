"""Training runs and scoring patches into a store, so that nothing is done twice and all can be resumed."""

import collections
import contextlib
import dataclasses
import functools
import logging
import math
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxflow.arrays import Patch
from jaxflow.attack.recipes import recipe_setting
from jaxflow.defenses.failures import naming_pairs
from jaxflow.descriptions import Evaluation, Run, Training
from jaxflow.descriptions.names import fields_of
from jaxflow.errors import InputError
from jaxflow.evaluation.scoring import Scores, check_memory, score_examples
from jaxflow.evaluation.weakness import weaknesses
from jaxflow.progress import Callback, reporting
from jaxflow.runs.process import tune_process
from jaxflow.runs.records import read_record
from jaxflow.runs.store import Store, read_losses
from jaxflow.runs.training import TrainedPatch, Trainer, as_trained_patch
from jaxflow.runs.work_folder import claim
from jaxflow.study import format1
from jaxflow.study.fingerprints import SCORING_CODE, TRAINING_CODE, fingerprint
from jaxflow.study.options import Call
from jaxflow.study.pair_threats import PlannedThreat, check_threat, pair_threat
from jaxflow.study.values import unwrapped
from jaxflow.threats.patch import is_coarse, posed
from jaxflow.threats.patch_files import load_patch, save_patch

_LARGE_FRAME = 2**20  # pixels; worth compiling for, to learn before any training that the scoring will not fit


class Scoring(NamedTuple):
    """Patches, or one other threat, to score in an evaluation. Its scores call each by its place."""

    evaluation: Evaluation
    patches: Sequence[Patch]
    keep_views: bool = False
    stand_in: bool = False  # the undefended clean flow takes the place of the ground truth
    threat: PlannedThreat | None = None


class Experiment:
    """The work of one call. Without a work folder or a store, it is kept only while the call lasts."""

    def __init__(self, call: Call, workdir: str | Path | None, callback: Callback) -> None:
        self.call, self.inputs, self.callback = call, call.inputs, callback
        self.workdir, store = Path(workdir).expanduser() if workdir else None, call.options.take("store")
        self.lasting = bool(store or workdir)
        self.store = Store(Path(store).expanduser() if store else Path(self.workdir or "", "store"))
        self.seconds = call.options.take("checkpoint_seconds") if self.lasting else math.inf

    @contextlib.contextmanager
    def running(self, runs: Sequence[Run], scorings: Sequence[Scoring], shard: Any = None) -> Iterator[Callable]:
        """Check every input before any long work, then claim the work folder. Yields `claim`'s `finish`."""
        self.eval_batch = self.call.options.take("eval_batch") if scorings else None
        self.population = self.call.options.take("population") if runs else None
        self.call.refuse_unread()
        tune_process()
        trainings, hashes = list(dict.fromkeys(run.training for run in runs)), collections.defaultdict(list)
        for training in trainings:
            self.inputs.objective(training).check(self.inputs.dataset(training).sizes[0])
        for scoring in scorings:
            self._check(scoring)
        everything: list[Training | Evaluation] = [*trainings, *(scoring.evaluation for scoring in scorings)]
        for described in everything if self.workdir else ():
            for name, value in self.inputs.hashes(described).items():
                hashes[name].append(value)
        recorded = {name: ",".join(dict.fromkeys(values)) for name, values in hashes.items()}
        recorded["patches"] = fingerprint([scoring.patches for scoring in scorings if not scoring.threat])
        recorded["threats"] = fingerprint([self.inputs.threat_hash(one.threat.part) for one in scorings if one.threat])
        with contextlib.ExitStack() as stack:
            stack.enter_context(naming_pairs())
            if not self.lasting:
                self.store = Store(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            if self.workdir:
                yield stack.enter_context(claim(self.workdir, self.call.command, self.call.record(), recorded, shard))
            else:
                yield lambda write: None

    def key(self, described: Training | Evaluation, *details: Any) -> str:
        """The hash under which the store files a piece of work."""
        fields = fields_of(described) | (self.inputs.hashes(described) if self.lasting else {})
        code = TRAINING_CODE if isinstance(described, Training) else SCORING_CODE
        return fingerprint(sorted(fields.items()), code, described.split, details)[:24]

    def train(self, runs: Sequence[Run], name: str, compare_with_random: bool = True) -> None:
        """Train those runs of one training that the store lacks. Seeds with the same settings share a program."""
        lacking, groups = collections.defaultdict(list), collections.defaultdict(list)
        with contextlib.ExitStack() as locks:
            for seed in dict.fromkeys(run.seed for run in runs if not self.has_run(run)):
                if not locks.enter_context(self.store.lock(self.key(runs[0].training, seed))):
                    raise InputError(f"Another run is training the same patches in {self.store.folder}. Wait for it.")
            for run in (run for run in runs if not self.has_run(run)):
                lacking[run.seed].append(run)
            for same_seed in lacking.values():
                groups[tuple(run.setting for run in same_seed)].append(same_seed)
            for seed_groups in groups.values():
                self._train({same_seed[0].seed: same_seed for same_seed in seed_groups}, name, compare_with_random)

    def keep(self, run: Run, patch: Patch, losses: np.ndarray, fault: str | None) -> None:
        """File a run as finished."""
        save_patch(self.run_folder(run) / "patch.png", patch)
        self.store.finish_run(self.run_folder(run).name, fields_of(run), losses, fault)

    def has_run(self, run: Run) -> bool:
        format1.adopt_run(self.call, self.store, run, key := self.run_folder(run).name)
        return self.store.has_run(key)

    def run_folder(self, run: Run) -> Path:
        return self.store.folder / "runs" / self.key(run.training, _setting_key(run), run.seed)

    def trained(self, run: Run) -> TrainedPatch:
        """A finished run, whose patch has the 8 bits of its file."""
        folder = self.run_folder(run)
        fault = read_record(folder / "run.json")["fault"]
        return TrainedPatch(run.seed, run.setting, load_patch(folder / "patch.png"), read_losses(folder), fault)

    def score(self, scorings: Sequence[Scoring], task: str) -> None:
        """Do each scoring, unless it is finished or another process holds its lock."""
        todo, total, done = [], 0, 0
        for scoring in scorings:
            if not (progress := self.store.progress(key := self._scores_key(scoring)))["finished"]:
                todo.append((scoring, key))
                total, done = total + len(self.inputs.dataset(scoring.evaluation)), done + len(progress["examples"])
        with reporting(self.callback, task, total, "pair", done) as advance:
            for scoring, key in todo:
                with self.store.lock(key) as held:
                    if held and not self.store.progress(key)["finished"]:
                        work = functools.partial(self._score_from, scoring)
                        self.store.score(key, work, advance, self.seconds, scoring.keep_views)

    def scores(self, scoring: Scoring) -> Scores | None:
        """None unless the scoring is finished."""
        return self.store.scores(self._scores_key(scoring))

    def perturbations_folder(self, scoring: Scoring) -> Path:
        return self.store.folder / "scores" / self._scores_key(scoring) / "perturbations"

    def _check(self, scoring: Scoring) -> None:
        if scoring.threat:
            check_threat(self.inputs, scoring.evaluation, scoring.threat)
        pipeline = self.inputs.pipeline(scoring.evaluation)
        for size in self.inputs.dataset(scoring.evaluation).sizes:
            for patch in scoring.patches:
                posed(patch, scoring.evaluation.placement).threat.check(size)
            if math.prod(size) > _LARGE_FRAME:
                check_memory(pipeline, size, len(scoring.patches), self.eval_batch)

    def _train(self, by_seed: dict[int, list[Run]], name: str, compare_with_random: bool) -> None:
        first = next(iter(by_seed.values()))
        training, label = first[0].training, f"{name} on {first[0].training.network.network.source}"
        key = self.key(training, list(map(_setting_key, first)))
        format1.adopt_checkpoints(self.call, self.store, first, key)
        checkpoints = self.store.folder / "checkpoints" / key
        objective, dataset = self.inputs.objective(training), self.inputs.dataset(training)
        settings = [dataclasses.replace(run.setting, optimizer=unwrapped(run.setting.optimizer)) for run in first]
        settings = settings if training.recipe == "paper" else [recipe_setting(self.inputs.recipes(training)[0])]
        trainer = Trainer(objective, dataset, settings, training.steps, len(by_seed), self.population)
        for results in trainer.train(list(by_seed), checkpoints, self.seconds, self.callback, f"Training {label}"):
            patches = [as_trained_patch(objective.threat, result).patch for result in results]
            faults: Sequence[str | None] = [None] * len(patches)
            if compare_with_random:
                faults = weaknesses(self.inputs.pipeline(training), patches, dataset, training.attack)
            for run, result, patch, weakness in zip(by_seed[results[0].seed], results, patches, faults, strict=True):
                self.keep(run, patch, result.losses, fault := result.fault or weakness)
                if fault:
                    setting = "{optimizer} {learning_rate:g} {box}".format(**fields_of(run.setting))
                    attack = setting if training.recipe == "paper" else training.recipe
                    logging.getLogger(__name__).warning("%s, %s, seed %d: %s", label, attack, run.seed, fault)
            shutil.rmtree(checkpoints / str(results[0].seed), ignore_errors=True)

    def _scores_key(self, scoring: Scoring) -> str:
        poses = [is_coarse(patch, scoring.evaluation.placement) for patch in scoring.patches]
        details: list[Any] = [scoring.keep_views, scoring.stand_in]
        if threat := scoring.threat:
            training = threat.training and self.key(threat.training)
            details += [self.inputs.threat_hash(threat.part), training, threat.stored_pairs]
        return self.key(scoring.evaluation, list(map(fingerprint, scoring.patches)), poses, *details)

    def _score_from(self, scoring: Scoring, start: int) -> Iterator[Scores]:
        evaluation = scoring.evaluation
        pipelines = {str(evaluation.defense.defense.source): self.inputs.pipeline(evaluation)}
        named = {str(place): posed(patch, evaluation.placement) for place, patch in enumerate(scoring.patches)}
        dataset, threats = self.inputs.dataset(evaluation), {}
        if threat := scoring.threat:
            threat = threat if self.lasting else threat._replace(stored_pairs=0)
            threats["0"] = pair_threat(self.inputs, evaluation, threat, self.perturbations_folder(scoring))
        how = evaluation.seed, self.eval_batch, start, self.inputs.original(evaluation) if scoring.stand_in else None
        return score_examples(pipelines, named, dataset, *how, threats)


def finished[Result](result: Result | None) -> Result:
    if result is None:
        raise InputError("Another run is scoring the same patches in this store. Wait for it.")
    return result


def _setting_key(run: Run) -> list[Any]:
    return [unwrapped(value) for value in vars(run.setting).values()]
