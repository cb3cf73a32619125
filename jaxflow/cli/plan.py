"""What a sweep has to do, from its config alone: the runs to train, and the setups to score them in."""

import collections
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple, TypeVar

from ml_collections import ConfigDict

from jaxflow.cli import fields
from jaxflow.cli.commands import RUN_FIELDS, SETUP_FIELDS
from jaxflow.cli.config import Axis, Point, distinct, identity, points, variant, varied
from jaxflow.errors import InputError

Item = TypeVar("Item")

_MAX_POINTS = 50_000
_PARAMETERS = {name for names in fields.DEFENSE_PARAMETERS.values() for name in names}


class Row(NamedTuple):
    """The runs of one attack and one seed. They differ in their settings only, and train together."""

    runs: list[ConfigDict]


class Study(NamedTuple):
    """One attack, over all its seeds and settings."""

    config: ConfigDict  # of its first run, with the seed that poses the patches in scoring
    rows: list[Row]

    @property
    def selects(self) -> bool:
        return len({identity(fields_of(run, fields.SETTING)) for row in self.rows for run in row.runs}) > 1


class Job(NamedTuple):
    """A setup, and what is scored in it."""

    setup: ConfigDict
    studies: list[Study]
    untrained: list[str]  # as `patch` names them


def fields_of(config: ConfigDict, names: Iterable[str], without: Collection[str] = ()) -> Point:
    """Those that count in a config of one defense: not the parameters of the other defenses."""
    [defense] = config.defense
    idle = _PARAMETERS - set(fields.DEFENSE_PARAMETERS.get(defense, ()))
    return {n: defense if n == "defense" else config[n] for n in names if n not in idle and n not in without}


def studies_of(config: ConfigDict) -> list[Study]:
    _check_axes(config.grid, (*RUN_FIELDS, *fields.DATA, *fields.SCORING), "grid")
    configs = [variant(config, **point) for point in points(config.grid)]
    runs = [variant(run, defense=[defense]) for run in configs for defense in run.defense]
    attack_fields = [n for n in (*RUN_FIELDS, *fields.DATA, "patch") if n != "seed" and n not in fields.SETTING]
    studies = []
    for members in grouped(runs, lambda run: fields_of(run, attack_fields)):
        unique = [same[0] for same in grouped(members, lambda run: fields_of(run, RUN_FIELDS))]
        rows = [Row(runs) for runs in grouped(unique, lambda run: run.seed)]
        trains = config.train and not config.published_patches
        studies.append(Study(variant(members[0], seed=config.seed), rows if trains else []))
    return studies


def jobs_of(config: ConfigDict, studies: Sequence[Study]) -> list[Job]:
    _check_axes(config.eval_grid, (*SETUP_FIELDS, *fields.SCORING), "eval_grid")
    axes = list(config.eval_grid)
    if "defense" not in varied(axes):
        names = dict.fromkeys(["none", "lgs", "ilp", *(study.config.defense[0] for study in studies)])
        axes.append([{"defense": [name]} for name in names])
    if config.transfer:
        axes.insert(0, distinct(fields_of(study.config, fields.NETWORK) for study in studies))
    changed = [(variant(study.config, **point), study) for study in studies for point in points(axes)]
    pairs = [(variant(setup, defense=[name]), study) for setup, study in changed for name in setup.defense]
    jobs = []
    for members in grouped(pairs, lambda pair: fields_of(pair[0], SETUP_FIELDS)):
        scored = list({id(study): study for _, study in members}.values()) if config.train else []
        untrained = dict.fromkeys(name for setup, _ in members for name in setup.patch or ())
        jobs.append(Job(members[0][0], scored, list(untrained)))
    return [job for same in grouped(jobs, lambda job: fields_of(job.setup, fields.NETWORK)) for job in same]


def rows_of_share(studies: Sequence[Study], share: tuple[int, int] | None) -> list[tuple[Study, Row]]:
    """Rows are dealt in turn, so that every share gets its part of the slow networks."""
    index, count = share or (0, 1)
    return [(study, row) for study in studies for row in study.rows][index::count]


def grouped(items: Iterable[Item], key: Callable[[Item], object]) -> list[list[Item]]:
    """In the order of their first members."""
    groups = collections.defaultdict(list)
    for item in items:
        groups[identity(key(item))].append(item)
    return list(groups.values())


def _check_axes(axes: Sequence[Axis], allowed: Collection[str], grid: str) -> None:
    for name in sorted(varied(axes)):
        if name not in allowed:
            remedy = "It decides the training: vary it in grid." if name in RUN_FIELDS else "Run a sweep for each."
            raise InputError(f"{name} cannot vary in {grid}. {remedy}")
    if (count := math.prod(map(len, axes))) > _MAX_POINTS:
        raise InputError(f"{grid} has {count} points, and the limit is {_MAX_POINTS}. Split the sweep.")
