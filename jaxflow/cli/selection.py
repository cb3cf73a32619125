"""A study's patches: trained, scored against their own pipeline, and narrowed to the strongest setting."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from jaxflow.arrays import Patch
from jaxflow.attack import load_patch
from jaxflow.cli import assemble, fields
from jaxflow.cli.commands import RUN_FIELDS
from jaxflow.cli.plan import Row, Study, fields_of, grouped
from jaxflow.cli.scoring import Scorer, score_all
from jaxflow.cli.training import attack_name, programs_of
from jaxflow.errors import InputError
from jaxflow.report.published import PATCH_PREFIXES
from jaxflow.runs.results import Candidate, Fields
from jaxflow.runs.store import Store, read_losses

_MEASURES = {"wacv": "robustness_epe", "ranjan": "attacked_epe"}


class Contender(NamedTuple):
    name: str
    origin: Fields | None
    patch: Patch


class Selection:
    """Making one checks the study's inputs."""

    def __init__(self, study: Study, store: Store) -> None:
        self.study, self.store, self.programs = study, store, programs_of(study.rows)
        self.keys = {id(run): p.key(run) for p in self.programs for row in p.rows.values() for run in row.runs}
        self.scorer = Scorer(study.config, keep_views=False) if study.selects else None
        self.published = _published(study.config) if study.config.published_patches and study.config.train else None
        if self.scorer:
            self.scorer.check(self.shapes())
            if study.config.protocol == "ranjan" and self.scorer.dataset[0].truth is None:
                raise InputError(f"The protocol ranjan selects by ground truth, which {study.config.eval_data} lacks.")

    def shapes(self) -> list[Patch]:
        """Patches of the shapes that the study will give."""
        return [self.published.patch] if self.published else [p.attack.first_patch(0) for p in self.programs]

    def work_on(self, rows: Sequence[Row]) -> None:
        for program in self.programs:
            program.train(self.store, [seed for seed, row in program.rows.items() if any(row is own for own in rows)])
        if self.scorer:
            label = f"Selecting {attack_name(self.study.config)} on {self.study.config.network}"
            score_all(self.store, [(self.scorer, self._patches(row)) for row in rows], label)

    def candidates(self) -> list[Candidate] | None:
        """As the paper selects: the setting whose seeds do the most harm on average. None while any run is not done."""
        runs = [run for row in self.study.rows for run in row.runs]
        if not all(self.store.has_run(self.keys[id(run)]) for run in runs):
            return None
        strengths: dict[int, float] = {}
        for row in self.study.rows if self.scorer else ():
            if self.scorer is None or (scores := self.scorer.stored(self.store, self._patches(row))) is None:
                return None
            for place, run in enumerate(row.runs):
                strengths[id(run)] = scores.mean(_MEASURES[run.protocol], run.defense[0], str(place)) or 0.0
        by_setting = grouped(runs, lambda run: fields_of(run, fields.SETTING))
        means = [np.mean([strengths.get(id(run), 0) for run in same]) for same in by_setting]
        best: Collection[int] = set(map(id, by_setting[np.argmax(np.nan_to_num(means, nan=-1))])) if runs else ()
        return [
            Candidate(
                fields_of(run, RUN_FIELDS),
                str(self.store.run_folder(self.keys[id(run)])),
                strengths.get(id(run)),
                id(run) in best,
                self.store.fault(self.keys[id(run)]),
                _loss_curve(self.store.run_folder(self.keys[id(run)])),
            )
            for run in runs
        ]

    def winners(self, candidates: Sequence[Candidate]) -> list[Contender]:
        name = attack_name(self.study.config)
        trained = [Contender(name, c.origin, load_patch(Path(c.folder, "patch.png"))) for c in candidates if c.selected]
        return [self.published] if self.published else trained

    def _patches(self, row: Row) -> list[Patch]:
        """As their files hold them, with 8 bits."""
        return [load_patch(self.store.run_folder(self.keys[id(run)]) / "patch.png") for run in row.runs]


def _loss_curve(folder: Path) -> list[float]:
    losses = read_losses(folder)
    return [round(float(part.mean()), 6) for part in np.array_split(losses, min(len(losses), 100))]


def _published(config: ConfigDict) -> Contender:
    file = f"{PATCH_PREFIXES.get(config.network, config.network)}_{config.defense[0]}.png"
    path = Path(config.published_patches).expanduser() / file
    if not path.exists():
        raise InputError(f"{path} does not exist. Give the folder `patches` of the authors' repository.")
    origin = {"network": config.network, "defense": config.defense[0], "published": file}
    return Contender(attack_name(config), origin, assemble.patch_from(config, str(path)))
