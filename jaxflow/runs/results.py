"""The results of a work folder: all that its report needs, without the networks, the data or the store."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxflow.attack import load_patch, save_patch
from jaxflow.audit.diagnosis import Damage, Detection
from jaxflow.errors import InputError
from jaxflow.evaluation.views import View
from jaxflow.runs.records import read_record, reading, write_record
from jaxflow.runs.store import read_views, write_views

Fields: TypeAlias = Mapping[str, Any]


class Entry(NamedTuple):
    """One patch, or none, scored in one setup."""

    setup: Fields  # the config fields that decided the scoring
    patch: str  # its name in tables; the seeds of an attack share one
    origin: Fields | None  # the config fields of its training
    file: str | None  # of the patch, within the work folder
    examples: Sequence[str]
    measures: Mapping[str, Sequence[float | None]]  # for each measure, a value per example
    views: Sequence[int]  # into `Results.views`: without the patch, then with it; or empty


class Candidate(NamedTuple):
    """A trained run, whether or not its setting was selected."""

    origin: Fields
    folder: str
    strength: float | None  # what the selection compared; None if there was only one setting
    selected: bool
    fault: str | None
    losses: Sequence[float]  # means of up to 100 equal parts of the training


class Findings(NamedTuple):
    """Of an audit. Mappings are by defense, with "none" first."""

    verdict: str
    reason: str
    worst: Mapping[str, str]  # the patch that did most harm on the training pairs
    steps: int
    choice_pairs: int
    defense_warnings: Sequence[str]
    network_warnings: Sequence[str]
    detection: Detection
    damage: Mapping[str, Damage]
    masks: Sequence[int]  # into `Results.views`: what the defense alters, without and with its worst patch


class Results(NamedTuple):
    entries: list[Entry]
    candidates: list[Candidate]
    patches: dict[str, np.ndarray]  # by their files
    views: list[View]
    audit: Findings | None = None


def write_results(folder: Path, results: Results) -> None:
    for file, patch in results.patches.items():
        save_patch(folder / file, patch)
    write_views(folder / "views.npz", results.views)
    tables = {name: [row._asdict() for row in getattr(results, name)] for name in ("entries", "candidates")}
    write_record(folder / "results.json", tables | {"audit": results.audit and results.audit._asdict()})


def read_results(folder: Path) -> Results:
    if not (folder / "results.json").exists():
        raise InputError(
            f"{folder} holds no results.json. Give the folder of a finished sweep, evaluate, audit or demo."
        )
    with reading(folder / "results.json", "Run the command that wrote it again."):
        return _results(folder, read_record(folder / "results.json"))


def _results(folder: Path, record: Mapping[str, Any]) -> Results:
    entries = [Entry(**entry) for entry in record["entries"]]
    files = dict.fromkeys(entry.file for entry in entries if entry.file)
    if missing := [file for file in files if not (folder / file).is_file()]:
        raise InputError(f"{folder} lacks {missing[0]!r}. Copy the whole folder, or run its command again.")
    patches = {file: np.asarray(load_patch(folder / file)) for file in files}
    views = read_views(folder / "views.npz")
    if not views:
        entries = [entry._replace(views=()) for entry in entries]
    if audit := record["audit"]:
        damage = {defense: Damage(*values) for defense, values in audit["damage"].items()}
        audit = Findings(**audit | {"detection": Detection(*audit["detection"]), "damage": damage})
    return Results(entries, [Candidate(**candidate) for candidate in record["candidates"]], patches, views, audit)
