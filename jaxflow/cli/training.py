"""Training the runs that configs describe, into a store."""

import contextlib
import logging
import shutil
from collections.abc import Collection, Sequence
from typing import Any

from ml_collections import ConfigDict

from jaxflow.cli import assemble, fields
from jaxflow.cli.commands import RUN_FIELDS
from jaxflow.cli.plan import Row, fields_of, grouped
from jaxflow.errors import InputError
from jaxflow.runs.store import Store, key_of
from jaxflow.runs.training import Trainer
from jaxflow.weights.fill import values_hash


class Program:
    """Rows that differ in their seeds only, and so share a compiled step. Making one checks all its inputs."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = {row.runs[0].seed: row for row in rows}
        self.config = config = rows[0].runs[0]
        self.settings = [assemble.setting_from(run) for run in rows[0].runs]
        self.attack = assemble.attack_from(config)
        pipelines = assemble.attacked_pipelines(config)
        for pipeline in pipelines if config.distance == "features" else ():
            pipeline.check_features()
        frame_count = max(pipeline.frame_count for pipeline in pipelines)
        self.dataset = assemble.dataset_from(config, "train_data", frame_count)
        self.attack.check(self.dataset.sizes[0])
        assemble.check_outside(config, self.dataset)
        # Contents stand in for paths, so that work is found again after a move and never taken for another's.
        self.inputs: dict[str, Any] = {
            "weights": assemble.weights_hashes(config, training=True),
            "also_against": None,
            "defense file": assemble.outside_defense(config),
            "train_data": self.dataset.fingerprint,
            "start and target": values_hash(self.attack),
        }

    def key(self, run: ConfigDict, without: Collection[str] = ()) -> str:
        return key_of(fields_of(run, RUN_FIELDS, without) | self.inputs)

    def train(self, store: Store, seeds: Sequence[int], name: str | None = None) -> None:
        """Train those runs of the seeds that the store lacks."""
        with contextlib.ExitStack() as locks:
            for seed in seeds:
                row_key = self.key(self.rows[seed].runs[0], without=fields.SETTING)
                if self._lacking(store, seed) and not locks.enter_context(store.lock(row_key)):
                    raise InputError(f"Another run is training the same patches in {store.folder}. Wait for it.")
            for same in grouped(seeds, lambda seed: self._lacking(store, seed)):
                if places := self._lacking(store, same[0]):
                    self._train(store, same, places, len(seeds), name or attack_name(self.config))

    def _lacking(self, store: Store, seed: int) -> list[int]:
        return [place for place, run in enumerate(self.rows[seed].runs) if not store.has_run(self.key(run))]

    def _train(self, store: Store, seeds: Sequence[int], places: Sequence[int], seed_count: int, name: str) -> None:
        config, settings = self.config, [self.settings[place] for place in places]
        keys = [self.key(self.rows[config.seed].runs[place], without=["seed"]) for place in places]
        checkpoints, label = store.checkpoints(key_of({"runs": keys})), f"{name} on {config.network}"
        pipelines = assemble.attacked_pipelines(config)
        trainer = Trainer(pipelines, self.dataset, self.attack, settings, config.steps, seed_count, config.population)
        for trained in trainer.train(seeds, checkpoints, config.checkpoint_seconds, f"Training {label}"):
            for place, result in zip(places, trained, strict=True):
                run = self.rows[result.seed].runs[place]
                store.save_run(self.key(run), fields_of(run, RUN_FIELDS), result)
                if result.fault:
                    setting = f"{run.optimizer} {run.learning_rate:g} {run.box}"
                    logging.getLogger(__name__).warning("%s, %s, seed %d: %s", label, setting, run.seed, result.fault)
            shutil.rmtree(checkpoints / str(trained[0].seed), ignore_errors=True)


def programs_of(rows: Sequence[Row]) -> list[Program]:
    """Of the rows of one study."""
    return [Program(same) for same in grouped(rows, lambda row: [fields_of(run, fields.SETTING) for run in row.runs])]


def attack_name(config: ConfigDict) -> str:
    [defense] = config.defense
    return "vanilla" if defense == "none" else f"{defense}-aware"
