"""Results as the papers' tables: a measure each, with networks or defenses as the columns."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from jaxflow.defaults import PROTOCOLS
from jaxflow.descriptions import Physical
from jaxflow.descriptions.options import options_of
from jaxflow.evaluation.results import Candidate, as_text
from jaxflow.evaluation.statistics import Estimate
from jaxflow.report.cells import CLEAN_MEASURES, columns_of, unattacked, without_threats
from jaxflow.report.published import published
from jaxflow.report.tables import Table

LEGEND = (
    "A cell is the mean over pairs and seeds, ± the standard deviation of the seeds' means, [a 95 % bootstrap "
    "interval over the pairs], and the published figure where the setting is the paper's. Lower is better. "
    "Figures of the protocols wacv and ranjan cannot be compared."
)
_TITLES = {
    "quality_epe": "Clean EPE: the error of the unattacked flow against ground truth (px)",
    "outlier_percent": "Fl-all: the outliers in the unattacked flow (%)",
    "robustness_epe": "Robustness EPE: how far the patch moves the flow outside itself (px)",
    "attacked_scene_epe": "Scene EPE: the error outside the patch against ground truth (px)",
    "attacked_epe": "Attacked EPE: the error of the attacked flow against ground truth (px)",
    "target_epe": "Target EPE: the distance that is left to the attack's target, so higher is more robust (px)",
    "difference": "Attacked minus clean EPE (px)",
}


class Summary(NamedTuple):
    name: str  # of its files
    table: Table
    header: Sequence[str]  # of the same figures with a row for each cell, for CSV
    records: Sequence[Sequence[object]]


def summaries(cells: pd.DataFrame) -> Iterator[Summary]:
    """A table without any value is left out."""
    for protocol, own in cells.groupby("protocol", sort=False):
        measures = [*CLEAN_MEASURES, PROTOCOLS[str(protocol)].measure]
        if _has_threats(own):
            measures.append("robustness_epe")
        if "attacked_epe" in measures or (own["zero_flow"] == "True").any():
            measures += ["attacked_epe", "difference"]
        for measure in dict.fromkeys([*measures, "attacked_scene_epe", "target_epe"]):
            if len(found := own.dropna(subset=measure)):
                yield _summary(str(protocol), measure, found)


def settings_summary(candidates: Sequence[Candidate]) -> Summary:
    """Every run in the records; in the table, the selected settings and the runs that had a fault."""
    origins = as_text([candidate.origin for candidate in candidates])
    always = ["protocol", "network", "defense", "attack", "optimizer", "learning_rate", "box"]
    names = columns_of(origins, [name for name in always if name in origins], ["seed"])
    unseeded = [name for name in names if name != "seed"]
    runs = list(zip(candidates, (row for _, row in origins.fillna("").iterrows()), strict=True))
    records = [[*row[names], c.strength, c.selected, c.fault, c.folder] for c, row in runs]
    rows = dict.fromkeys((*row[unseeded], "selected") for c, row in runs if c.selected)
    faults = [(*row[unseeded], f"seed {row['seed']}: {c.fault}") for c, row in runs if c.fault]
    table = Table("The setting of each attack", [*unseeded, ""], [*rows, *faults])
    return Summary("runs", table, [*names, "strength", "selected", "fault", "folder"], records)


def _summary(protocol: str, measure: str, cells: pd.DataFrame) -> Summary:
    if measure in CLEAN_MEASURES:
        cells = without_threats(cells)
    elif measure == "attacked_scene_epe":
        cells = pd.concat([unattacked(cells), cells], ignore_index=True)
    names = columns_of(cells, [name for name in ("network", "patch", "defense") if name in cells])
    cells = cells.drop_duplicates(names)  # only the patches that share a clean flow are alike in all these
    keys, values = cells[names].fillna(""), list(cells[measure])
    papers = [published(entry, measure) for entry in cells["entry"]]
    header = ["protocol", *names, measure, "seed_deviation", "low", "high", "seeds", "pairs", "published"]
    records = [
        [protocol, *key, v.mean, v.seed_deviation, *(v.interval or (None, None)), v.seeds, v.pairs, paper]
        for key, v, paper in zip(keys.to_numpy(), values, papers, strict=True)
    ]
    pairs = sorted({value.pairs for value in values})
    count = "1 pair" if pairs == [1] else f"{' to '.join(dict.fromkeys(map(str, (pairs[0], pairs[-1]))))} pairs"
    simulated = "patch" in names and any(e.setup.get(name) for e in cells["entry"] for name in options_of(Physical))
    title = f"{_TITLES[measure]}. Protocol {protocol}, {count}{', in simulated physical conditions' * simulated}"
    if "truth" in cells:
        title = title.replace("ground truth", f"the {cells['truth'].iloc[0]}")
    table = _pivot(title, keys, list(map(cell_text, values, papers)))
    if "patch" in names and "threat" not in names and _has_threats(cells):
        title = title.replace("patch moves the flow outside itself", "threat moves the flow where the scene is visible")
        title = title.replace("outside the patch", "in the visible scene")
        header[header.index("patch")] = "threat"
        table = Table(title, ["threat" if name == "patch" else name for name in table.header], table.rows)
    return Summary(f"{protocol}_{measure}", table, header, records)


def _has_threats(cells: pd.DataFrame) -> bool:
    """Whether any cell is of another threat than a universal patch."""
    return any("threat" in entry.setup for entry in cells["entry"])


def _pivot(title: str, keys: pd.DataFrame, texts: list[str]) -> Table:
    """One network has its defenses as the columns, unless that leaves holes."""
    for across in ["defense", "network"] if keys["network"].nunique() == 1 else ["network"]:
        rows = keys.drop(columns=across).drop_duplicates()
        wide = keys.assign(text=texts).pivot(index=list(rows), columns=across, values="text")[keys[across].unique()]
        if wide.notna().all(axis=None):
            break
    if "patch" in rows:  # a block for each patch, as in the paper
        rows = rows.iloc[pd.factorize(rows["patch"])[0].argsort(kind="stable")]
    heads = [f"defense: {column}" if across == "defense" else column for column in wide.columns]
    body = rows.join(wide.set_axis(range(len(heads)), axis=1), on=list(rows.columns)).fillna("")
    return Table(title, [*rows.columns, *heads], body.to_numpy().tolist())


def cell_text(value: Estimate, paper: float | None = None) -> str:
    parts = [f"{value.mean:.3f}"]
    if value.seed_deviation is not None:
        parts.append(f"± {value.seed_deviation:.3f}")
    if value.interval:
        parts.append("[{:.2f}, {:.2f}]".format(*value.interval))
    if paper is not None:
        parts.append(f"(paper: {paper:.2f})")
    return " ".join(parts)
