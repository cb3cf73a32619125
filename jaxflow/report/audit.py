"""An audit's findings in words, tables and figures."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxflow.evaluation.results import Findings, ResultData
from jaxflow.report import pictures
from jaxflow.report.gallery import Exhibit
from jaxflow.report.summary import Summary, cell_text
from jaxflow.report.tables import Table

_MEASURES = {
    "quality_epe": "clean EPE (px)",
    "robustness_epe": "robustness EPE under it (px)",
    "attacked_epe": "EPE under it (px)",
}
_MARK = np.array([255, 0, 160], np.uint8)


def audit_notes(findings: Findings) -> list[str]:
    _, defense = findings.worst
    notes = [
        f"Verdict on {defense}: {findings.verdict}. {findings.reason}",
        f"Each trained attack took {findings.steps} gradients, and each search as many flows. The worst patch was "
        f"chosen on {findings.choice_pairs} training pairs and scored on other data. A stronger attack may exist.",
        *(f"Warning about the defense: {warning}." for warning in findings.defense_warnings),
        *(f"Note on the network alone: {warning}." for warning in findings.network_warnings),
    ]
    return notes if findings.defense_warnings else [*notes, "No sign that the defense masks its gradient."]


def audit_summaries(findings: Findings, cells: pd.DataFrame) -> list[Summary]:
    worst = cells[cells["patch"] == cells["defense"].map(findings.worst)]
    rows = [[label, *(cell_text(e) if e else "" for e in worst[measure])] for measure, label in _MEASURES.items()]
    rows.insert(1, ["worst patch", *findings.worst.values()])
    first = worst["entry"].iloc[0]
    title = f"With and without the defense. Protocol {first.setup['protocol']}, {len(first.examples)} pairs"
    records = [
        [cell["protocol"], cell["defense"], cell["patch"], measure, e.mean, *(e.interval or (None, None))]
        for measure in _MEASURES
        for _, cell in worst.iterrows()
        if (e := cell[measure])
    ]
    header = ["protocol", "defense", "patch", "measure", "mean", "low", "high"]
    labels = ("of a clean frame", "of a frame with the worst patch", "precision on that patch", "recall on that patch")
    shares = [
        [label, "-" if share is None else f"{share:.1%}"]
        for label, share in zip(labels, findings.detection, strict=True)
    ]
    comparison = Table(title, ["", *(f"defense: {name}" for name in findings.worst)], rows)
    detection = Table("The pixels that the defense alters", ["", "share"], shares)
    return [
        Summary("audit", comparison, header, records),
        Summary("detection", detection, findings.detection._fields, [findings.detection]),
    ]


def audit_exhibits(findings: Findings, results: ResultData) -> Iterator[Exhibit]:
    if results.views:
        views = zip(("clean", "with the worst patch"), (results.views[index] for index in findings.masks), strict=True)
        marked = {("", title): np.where(v.covered[..., None], v.frame // 2 + _MARK // 2, v.frame) for title, v in views}
        yield Exhibit("detection", "In pink, the pixels that the defense alters", pictures.sheet(marked))
    yield Exhibit("damage", "The worst patch's damage, by its position and by the distance from it", _damage(findings))


def _damage(findings: Findings) -> Figure:
    figure = Figure((11, 3), layout="constrained")
    *maps, curves = figure.subplots(1, 3)
    highest = max(np.max(damage.by_position) for damage in findings.damage.values())
    for axes, label, damage in zip(maps, ("undefended", "defended"), findings.damage.values(), strict=True):
        image = axes.imshow(damage.by_position, vmin=0, vmax=highest)
        axes.set(xticks=[], yticks=[], xlabel="position in the frame", title=label)
        curves.plot(damage.distances, damage.by_distance, "o-", label=label)
    figure.colorbar(image, ax=maps, label="robustness EPE (px)")
    curves.set(xscale="log", xlabel="distance from the patch, up to (px)", ylabel="change of the flow (px)", ylim=0)
    curves.legend(frameon=False)
    return figure
