"""An audit's findings in words, tables and figures."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxflow.evaluation.results import Damage, Detection, Findings, ResultData
from jaxflow.report import pictures
from jaxflow.report.cells import unattacked
from jaxflow.report.gallery import Exhibit
from jaxflow.report.summary import Summary, cell_text
from jaxflow.report.tables import Table

_MEASURES = {
    "quality_epe": "clean EPE (px)",
    "attacked_scene_epe": "scene EPE under it (px)",
    "robustness_epe": "robustness EPE under it (px)",
    "attacked_epe": "attacked EPE under it (px)",
}
_MARK = np.array([255, 0, 160], np.uint8)


def audit_notes(findings: Findings) -> list[str]:
    _, defense = findings.worst
    notes = [f"Verdict on {defense}: {findings.verdict}. {_figures(findings)}{findings.reason}"]
    if findings.own_error is not None:
        notes.append(
            "The data has no ground truth, so errors are distances from the undefended clean flow. "
            f"The verdict's figures add {findings.own_error:.2f} px for the network's own error."
        )
    if not findings.detection:
        return [*notes, "The verdict holds for these threats and their budgets. A stronger attack may exist."]
    race = ", before the leading attacks went on" if findings.errors else ""
    notes += [
        f"Each trained attack took {findings.steps} gradients, and each search as many flows{race}. The worst patch "
        f"was chosen on {findings.choice_pairs} pairs of the training data and scored on other data. "
        "A stronger attack may exist.",
        *(f"Warning about the defense: {warning}." for warning in findings.defense_warnings),
        *(f"Note on the network alone: {warning}." for warning in findings.network_warnings),
    ]
    return notes if findings.defense_warnings else [*notes, "No sign that the defense masks its gradient."]


def _figures(findings: Findings) -> str:
    sentence = "The {} error is {defended:.2f} px with the defense and {undefended:.2f} px without. "
    return "".join(sentence.format(name.removesuffix("_epe"), **pair) for name, pair in (findings.errors or {}).items())


def audit_summaries(findings: Findings, cells: pd.DataFrame) -> list[Summary]:
    cells = pd.concat([cells, unattacked(cells)], ignore_index=True)
    worst = cells[cells["patch"] == cells["defense"].map(findings.worst)]
    worst = worst.drop_duplicates("defense").set_index("defense", drop=False).loc[list(findings.worst)]
    # The attacked EPE takes the patch for a still object, so it would fail a defense that restores the scene.
    by_ranjan = worst["protocol"].iloc[0] == "ranjan" or not findings.errors
    measures = [name for name in _MEASURES if (by_ranjan or name != "attacked_epe") and worst[name].notna().any()]
    rows = [[_MEASURES[name], *(cell_text(e) if e else "" for e in worst[name])] for name in measures]
    rows.insert(
        int("quality_epe" in measures),
        ["worst patch" if findings.detection else "worst threat", *findings.worst.values()],
    )
    first = worst["entry"].iloc[0]
    title = f"With and without the defense. Protocol {first.setup['protocol']}, {len(first.examples)} pairs"
    records = [
        [cell["protocol"], cell["defense"], cell["patch"], measure, e.mean, *(e.interval or (None, None))]
        for measure in measures
        for _, cell in worst.iterrows()
        if (e := cell[measure])
    ]
    header = ["protocol", "defense", "patch", "measure", "mean", "low", "high"]
    comparison = Table(title, ["", *(f"defense: {name}" for name in findings.worst)], rows)
    if not _alters(findings):
        return [Summary("audit", comparison, header, records)]
    labels = ("of a clean frame", "with the strongest patch", "precision on that patch", "recall on that patch")
    shares = [
        [label, "-" if share is None else f"{share:.1%}"]
        for label, share in zip(labels, findings.detection or (), strict=True)
    ]
    detection = Table("The pixels that the defense alters", ["", "share"], shares)
    return [
        Summary("audit", comparison, header, records),
        Summary("detection", detection, Detection._fields, [findings.detection or ()]),
    ]


def audit_exhibits(findings: Findings, results: ResultData) -> Iterator[Exhibit]:
    if not findings.damage:
        return
    if results.views and _alters(findings):
        views = zip(("clean", "attacked"), (results.views[index] for index in findings.masks), strict=True)
        marked = {("", title): np.where(v.covered[..., None], v.frame // 2 + _MARK // 2, v.frame) for title, v in views}
        yield Exhibit("detection", "In pink, the pixels that the defense alters", pictures.sheet(marked))
    yield Exhibit("damage", "The strongest patch's damage, by position and by distance", _damage(findings.damage))


def _alters(findings: Findings) -> bool:
    """Whether the defense was seen to change any pixel. Other weights for the network change none."""
    return bool(findings.detection and (findings.detection.clean_share or findings.detection.attacked_share))


def _damage(damages: Mapping[str, Damage]) -> Figure:
    figure = Figure((11, 3), layout="constrained")
    *maps, curves = figure.subplots(1, 3)
    highest = max(np.max(damage.by_position) for damage in damages.values())
    for axes, label, damage in zip(maps, ("undefended", "defended"), damages.values(), strict=True):
        image = axes.imshow(damage.by_position, vmin=0, vmax=highest)
        axes.set(xticks=[], yticks=[], xlabel="position in the frame", title=label)
        curves.plot(damage.distances, damage.by_distance, "o-", label=label)
    figure.colorbar(image, ax=maps, label="robustness EPE (px)")
    curves.set(xscale="log", xlabel="distance from the patch, up to (px)", ylabel="change of the flow (px)", ylim=0)
    curves.legend(frameon=False)
    return figure
