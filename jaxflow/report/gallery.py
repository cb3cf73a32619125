"""Which figures a set of results calls for."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from jaxflow.descriptions.names import is_parameter
from jaxflow.evaluation.results import ResultData
from jaxflow.evaluation.scoring import NO_PATCH
from jaxflow.report import pictures, plots
from jaxflow.report.cells import describe, varying_fields

_MAX_ROWS = 12  # patches in a panel
_MAX_PLOTS = 24  # of one kind


class Exhibit(NamedTuple):
    name: str  # of its files
    caption: str
    figure: Figure


def exhibits(results: ResultData, cells: pd.DataFrame) -> Iterator[Exhibit]:
    """Pictures show the first example, and the patch of the first seed."""
    first = ["protocol", "network", "defense", "patch"]
    names = [name for name in varying_fields(cells, first) if name not in first[1:]]
    # A scene holds the cells that differ in the defense and the patch only.
    scenes = cells.groupby(_labels(cells, names), sort=False)
    yield from _pictures(results, {str(label): scene for label, scene in scenes if scene["entry"].iloc[0].views})
    others = _labels(cells, [name for name in names if not is_parameter(name)])
    shown = {(entry.patch, label): entry.file for entry, label in zip(cells["entry"], others, strict=True)}
    if patches := {key: results.patches[file] for key, file in shown.items() if file}:
        yield Exhibit("patches", "The patches", pictures.sheet(patches))
    if not results.audit and (figure := plots.trade_off(cells)):
        caption = "Clean against robustness EPE under the aware attack, protocol wacv. The best is at the bottom left"
        yield Exhibit("trade_off", caption, figure)
    sweeps = [group for _, group in cells.groupby([others, "defense", "patch"], sort=False) if len(group) > 1]
    for number, group in enumerate(sweeps[:_MAX_PLOTS], 1):
        parameters = group[varying_fields(group)].apply(pd.to_numeric, errors="coerce")
        if len(parameters.columns) in (1, 2) and parameters.notna().all(axis=None):
            caption = f"{others[group.index[0]]}, {describe(group.iloc[0], ['protocol', 'defense', 'patch'])}"
            yield Exhibit(f"parameters_{number}", caption, plots.parameter_plot(group, parameters))
    if selected := [candidate for candidate in results.candidates if candidate.selected]:
        yield Exhibit("losses", "Training of the selected settings", plots.selected_losses(selected))


def _labels(cells: pd.DataFrame, names: list[str]) -> pd.Series:
    return cells.apply(lambda cell: ", ".join(filter(None, [cell["network"], describe(cell, names)])), axis=1)


def _pictures(results: ResultData, scenes: dict[str, pd.DataFrame]) -> Iterator[Exhibit]:
    rows = {}
    for number, (label, scene) in enumerate(scenes.items(), 1):
        entries = scene["entry"][scene["patch"].isin(scene["patch"].unique()[:_MAX_ROWS])]
        views = {(e.setup["defense"], NO_PATCH): results.views[e.views[0]] for e in entries}
        views |= {(e.setup["defense"], e.patch): results.views[e.views[1]] for e in entries}
        patches = {entry.patch: results.patches[entry.file] for entry in entries if entry.file}
        first = scene.iloc[int(scene["aware"].argmax())]
        own = [results.views[index] for index in dict.fromkeys(first["entry"].views)]
        rows[f"{label}\n{describe(first, ['defense', 'patch'])}"] = own
        if number <= _MAX_PLOTS:
            caption = f"{label}: example {first['entry'].examples[0]}, protocol {first['protocol']}"
            yield Exhibit("panel" if len(scenes) == 1 else f"panel_{number}", caption, pictures.panel(patches, views))
    if rows:
        yield Exhibit("flows", "The flows beside the ground truth", pictures.flows(rows))
