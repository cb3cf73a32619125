"""The results of a call, and their files in a work folder."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from jaxflow.arrays import Patch
from jaxflow.descriptions import Evaluation, Placement
from jaxflow.descriptions.components import NamedThreat
from jaxflow.descriptions.names import fields_of
from jaxflow.descriptions.options import Part, options_of
from jaxflow.errors import InputError, check_choice
from jaxflow.evaluation.results import Candidate, Damage, Detection, Entry, Fields, Findings, ResultData
from jaxflow.evaluation.scoring import MEASURES, NO_PATCH, Scores
from jaxflow.report.cells import file_stem
from jaxflow.report.writing import Report
from jaxflow.runs.outputs import Outputs
from jaxflow.runs.records import read_record, reading, upgraded, write_record
from jaxflow.runs.store import read_views, write_views
from jaxflow.threats.patch import is_coarse, shaped
from jaxflow.threats.patch_files import load_patch, save_patch


class NamedPatch(NamedTuple):
    name: str
    patch: Patch
    origin: Fields | None = None  # the options of its training


class Results(ResultData):
    """What `evaluate`, `sweep` and `audit` return. `table` has every score, and printing it gives the summaries."""

    @property
    def verdict(self) -> str | None:
        """Of an audit: harms, bypassed, helps or cannot tell. `audit` has the reason and the other findings."""
        return self.audit.verdict if self.audit else None

    def plot(self, name: str | None = None) -> Figure:
        """One of the report's figures, by the name of its file. By default the first."""
        figures = {exhibit.name: exhibit.figure for exhibit in Report(self).exhibits()}
        check_choice("figure", name := name or next(iter(figures), "panel"), figures)
        return for_notebooks(figures[name])

    def save(self, folder: str | Path) -> None:
        """Write the results, which `load_results` reads, and the report with its tables and figures."""
        tables = {name: [row._asdict() for row in getattr(self, name)] for name in ("entries", "candidates")}
        with Outputs(Path(folder).expanduser()).adding() as drafts:
            for file, patch in self.patches.items():
                save_patch(drafts / file, patch)
            write_views(drafts / "views.npz", self.views)
            write_record(drafts / "results.json", tables | {"audit": self.audit and self.audit._asdict()})
        self.write_report(folder)

    def write_report(self, folder: str | Path) -> None:
        """Write report.html, results.csv, the tables and the figures."""
        with Outputs(Path(folder).expanduser()).adding() as drafts:
            Report(self).write(drafts)

    def add(self, evaluation: Evaluation, patches: Sequence[NamedPatch], scored: Scores, **setup: str) -> None:
        """Enter the scores of one evaluation. Each entry says which size and pose its patch really had."""
        views = self._add_views(scored)
        for place, named in {str(place): named for place, named in enumerate(patches)}.items() or [(NO_PATCH, None)]:
            fields = _setup_of(evaluation) | setup
            if named:
                fields |= {"patch_size": len(named.patch), "coarse_pose": is_coarse(named.patch, evaluation.placement)}
                named = named._replace(patch=shaped(named.patch, evaluation.placement))
            name, origin, file = (named.name, named.origin, self._file_for(named)) if named else (NO_PATCH, None, None)
            self.entries.append(Entry(fields, name, origin, file, *_columns(scored, place, views)))

    def add_threat(self, evaluation: Evaluation, name: str, threat: Part, scored: Scores, **setup: str) -> None:
        """Enter the scores of a threat that is no universal patch, and so has no pose."""
        fields = {field: value for field, value in _setup_of(evaluation).items() if field not in options_of(Placement)}
        fields |= fields_of(NamedThreat(threat)) | setup
        self.entries.append(Entry(fields, name, None, None, *_columns(scored, "0", self._add_views(scored))))

    def _add_views(self, scored: Scores) -> dict[str, int]:
        places = {patch: len(self.views) + index for index, (_, patch) in enumerate(scored.views)}
        self.views.extend(scored.checked().views.values())
        return places

    def __repr__(self) -> str:
        return str(Report(self))

    def _file_for(self, named: NamedPatch) -> str:
        """Enter the patch under a name of its own, unless it is there already."""
        origin = named.origin or {}
        words = [origin.get("network", ""), named.name, f"seed{origin['seed']}" if "seed" in origin else ""]
        stem = file_stem("_".join(filter(None, words))) or "patch"
        for number in range(len(self.patches) + 1):
            file = f"patches/{stem}{f'_{number + 1}' if number else ''}.png"
            if np.array_equal(self.patches.setdefault(file, np.asanyarray(named.patch)), named.patch):
                break
        return file


def load_results(folder: str | Path) -> Results:
    """Read the results of a finished `evaluate`, `sweep`, `audit` or `demo`. They need no network, data or store."""
    if not (path := (folder := Path(folder).expanduser()) / "results.json").exists():
        raise InputError(f"{folder} holds no results.json. Give the folder of a finished sweep, evaluate or audit.")
    with reading(path, "Remove it, and run the command that wrote it again."):
        record, views = read_record(path), read_views(folder / "views.npz")
        entries = [_upgraded(Entry(**entry)) for entry in record["entries"]]
        files = dict.fromkeys(entry.file for entry in entries if entry.file)
        if missing := [file for file in files if not (folder / file).is_file()]:
            raise InputError(f"{folder} lacks {missing[0]!r}. Copy the whole folder, or run its command again.")
        if (audit := record["audit"]) and audit["detection"]:
            damage = {defense: Damage(*values) for defense, values in audit["damage"].items()}
            audit |= {"detection": Detection(*audit["detection"]), "damage": damage}
        entries = entries if views else [entry._replace(views=()) for entry in entries]
        candidates = [Candidate(**candidate) for candidate in record["candidates"]]
        patches = {file: np.asanyarray(load_patch(folder / file)) for file in files}
        return Results(entries, candidates, patches, views, audit and Findings(**audit))


def _setup_of(evaluation: Evaluation) -> dict[str, Any]:
    return fields_of(evaluation) | ({"suite": evaluation.suite} if evaluation.suite else {})


def _columns(scored: Scores, place: str, views: Mapping[str, int]) -> tuple[list[str], dict[str, list], list[int]]:
    """The examples, the measures and the views of an entry."""
    scores = [score for score in scored.scores if score.patch == place]
    measures = {measure: [getattr(score, measure) for score in scores] for measure in MEASURES}
    return [score.example for score in scores], measures, [views[NO_PATCH], views[place]] if views else []


def _upgraded(entry: Entry) -> Entry:
    """A measure that an earlier version did not take is empty."""
    measures = {measure: entry.measures.get(measure, [None] * len(entry.examples)) for measure in MEASURES}
    origin = entry.origin and upgraded(entry.origin)
    return entry._replace(setup=upgraded(entry.setup), origin=origin, measures=measures)


def for_notebooks(figure: Figure) -> Figure:
    """A notebook shows a figure only if pyplot made it, or if it can render itself."""

    def as_png() -> bytes:
        figure.savefig(png := io.BytesIO(), format="png")
        return png.getvalue()

    vars(figure)["_repr_png_"] = as_png
    return figure
