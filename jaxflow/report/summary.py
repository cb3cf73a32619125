"""Results as the papers' tables: a measure each, with networks or defenses as the columns."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxflow import defaults
from jaxflow.evaluation.statistics import Estimate
from jaxflow.report.labels import column_fields, values_of
from jaxflow.report.published import published
from jaxflow.report.series import Series
from jaxflow.report.tables import Table
from jaxflow.runs.results import Candidate, Fields

LEGEND = (
    "A cell is the mean over pairs and seeds, ± the standard deviation of the seeds' means, [a 95 % bootstrap "
    "interval over the pairs], and the published figure where the setting is the paper's. Lower is better. "
    "Figures of the protocols wacv and ranjan cannot be compared."
)
_POSING = ("patch", "patch_size", "position", "max_angle", "max_zoom", "coarse_pose", "max_brightness", "seed")
_PHYSICAL = ("max_tilt", "max_lighting", "max_blur", "max_noise", "moving", "inked")
_TITLES = {
    "quality_epe": "Quality: error of the clean flow against ground truth (px)",
    "outlier_percent": "Outliers in the clean flow (%)",
    "robustness_epe": "Robustness: how far the patch moves the flow outside itself (px)",
    "attacked_epe": "Error of the attacked flow against ground truth (px)",
    "difference": "Attacked minus unattacked error (px)",
}


class Summary(NamedTuple):
    name: str  # of its files
    table: Table
    header: Sequence[str]  # of the same figures with a row for each cell, for CSV
    records: Sequence[Sequence[object]]


def summaries(series: Sequence[Series]) -> Iterator[Summary]:
    """A table without any value is left out."""
    for protocol in defaults.PROTOCOLS:
        own = [one for one in series if one.setup["protocol"] == protocol]
        by_truth = protocol == "ranjan" or any(one.setup["zero_flow"] for one in own)
        attacked = ["robustness_epe"] * (protocol == "wacv") + ["attacked_epe", "difference"] * by_truth
        for measure in ("quality_epe", "outlier_percent", *attacked):
            found = [(one, value) for one in own if (value := one.estimate(measure))]
            if found:
                yield _summary(protocol, measure, found, with_patch=measure in attacked)


def settings_summary(candidates: Sequence[Candidate]) -> Summary:
    """Every run in the records; in the table, the selected settings and the runs that had a fault."""
    origins = [candidate.origin for candidate in candidates]
    shown = ["protocol", "network", "defense", "optimizer", "learning_rate", "box"]
    names = column_fields(origins, shown, ["seed"])
    header = [*names, "strength", "selected", "fault", "folder"]
    records = [[*values_of(c.origin, names), c.strength, c.selected, c.fault, c.folder] for c in candidates]
    unseeded = [name for name in names if name != "seed"]
    rows = dict.fromkeys((*values_of(c.origin, unseeded), "selected") for c in candidates if c.selected)
    faults = [(*values_of(c.origin, unseeded), f"seed {c.origin['seed']}: {c.fault}") for c in candidates if c.fault]
    return Summary("runs", Table("The setting of each attack", [*unseeded, ""], [*rows, *faults]), header, records)


def _summary(protocol: str, measure: str, found: Sequence[tuple[Series, Estimate]], with_patch: bool) -> Summary:
    def facets(one: Series) -> Fields:
        return (
            {"patch": one.patch, **one.setup}
            if with_patch
            else {k: v for k, v in one.setup.items() if k not in _POSING + _PHYSICAL}
        )

    names = column_fields([facets(one) for one, _ in found], ["network", *["patch"] * with_patch, "defense"])
    cells = {values_of(facets(one), names): (value, published(one.entries[0], measure)) for one, value in found}
    header = ["protocol", *names, measure, "seed_deviation", "low", "high", "seeds", "pairs", "published"]
    records = [
        [protocol, *key, v.mean, v.seed_deviation, *(v.interval or (None, None)), v.seeds, v.pairs, paper]
        for key, (v, paper) in cells.items()
    ]
    pairs = sorted({value.pairs for value, _ in cells.values()})
    count = "1 pair" if pairs == [1] else f"{' to '.join(dict.fromkeys(map(str, (pairs[0], pairs[-1]))))} pairs"
    simulated = with_patch and any(one.setup.get(name) for one, _ in found for name in _PHYSICAL)
    title = f"{_TITLES[measure]}. Protocol {protocol}, {count}{', in simulated physical conditions' * simulated}"
    texts = {key: cell_text(*cell) for key, cell in cells.items()}
    return Summary(f"{protocol}_{measure}", _pivot(title, names, texts), header, records)


def _pivot(title: str, names: Sequence[str], cells: dict[tuple[str, ...], str]) -> Table:
    """One network has its defenses as the columns, unless that leaves holes."""
    networks = list(dict.fromkeys(key[0] for key in cells))
    for across in [names.index("defense"), 0] if len(networks) == 1 else [0]:
        down = [index for index in range(len(names)) if index != across]
        columns = list(dict.fromkeys(key[across] for key in cells))
        placed = {(tuple(key[index] for index in down), key[across]): text for key, text in cells.items()}
        labels = list(dict.fromkeys(label for label, _ in placed))
        if len(labels) * len(columns) == len(cells):
            break
    if "patch" in names:  # a block for each patch, as in the paper
        place = down.index(names.index("patch"))
        order = list(dict.fromkeys(label[place] for label in labels))
        labels.sort(key=lambda label: order.index(label[place]))
    rows = [[*label, *(placed.get((label, column), "") for column in columns)] for label in labels]
    heads = [f"defense: {column}" if across else column for column in columns]
    return Table(title, [*(names[index] for index in down), *heads], rows)


def cell_text(value: Estimate, paper: float | None = None) -> str:
    parts = [f"{value.mean:.3f}"]
    if value.seed_deviation is not None:
        parts.append(f"± {value.seed_deviation:.3f}")
    if value.interval:
        parts.append("[{:.2f}, {:.2f}]".format(*value.interval))
    if paper is not None:
        parts.append(f"(paper: {paper:.2f})")
    return " ".join(parts)
