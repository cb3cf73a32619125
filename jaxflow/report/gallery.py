"""Which figures a set of results calls for."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from matplotlib.figure import Figure

from jaxflow.evaluation.scoring import NO_PATCH
from jaxflow.report import pictures, plots
from jaxflow.report.labels import DEFENSE_LEVELS, describe, telling_fields, values_of
from jaxflow.report.series import Series
from jaxflow.runs.results import Results

_MAX_ROWS = 12  # patches in a panel
_MAX_PLOTS = 24  # of one kind


class Exhibit(NamedTuple):
    name: str  # of its files
    caption: str
    figure: Figure


def exhibits(results: Results, series: Sequence[Series]) -> Iterator[Exhibit]:
    """Pictures show the first example, and the patch of the first seed."""
    names = telling_fields([one.setup for one in series], first=["protocol", "network", "defense"])
    apart = list(dict.fromkeys(["network", *(name for name in names if name not in ("defense", *DEFENSE_LEVELS))]))
    scenes = collections.defaultdict(list)  # what differs in the defense and the patch only
    for one in series:
        scenes[", ".join([one.setup["network"], *filter(None, [describe(one.setup, apart[1:])])])].append(one)

    yield from _pictures(results, {label: members for label, members in scenes.items() if members[0].entries[0].views})
    shown = {(one.patch, label): one.entries[0].file for label, members in scenes.items() for one in members}
    if patches := {key: results.patches[file] for key, file in shown.items() if file}:
        yield Exhibit("patches", "The patches", pictures.sheet(patches))
    if not results.audit and (figure := plots.trade_off([one for one in series if one.setup["protocol"] == "wacv"])):
        caption = "Quality against robustness under the aware attack, protocol wacv. The best is at the bottom left"
        yield Exhibit("trade_off", caption, figure)
    yield from _parameter_plots(series, apart)
    if selected := [candidate for candidate in results.candidates if candidate.selected]:
        yield Exhibit("losses", "Training of the selected settings", plots.selected_losses(selected))


def _pictures(results: Results, scenes: dict[str, list[Series]]) -> Iterator[Exhibit]:
    rows = {}
    for number, (label, members) in enumerate(scenes.items(), 1):
        names = list(dict.fromkeys(one.patch for one in members))[:_MAX_ROWS]
        entries = [one.entries[0] for one in members if one.patch in names]
        views = {(e.setup["defense"], NO_PATCH): results.views[e.views[0]] for e in entries}
        views |= {(e.setup["defense"], e.patch): results.views[e.views[1]] for e in entries}
        patches = {entry.patch: results.patches[entry.file] for entry in entries if entry.file}
        first = next((one for one in members if one.is_aware), members[0]).entries[0]
        title = "\n".join([label, describe({**first.setup, "patch": first.patch}, ["defense", "patch"])])
        rows[title] = [results.views[index] for index in dict.fromkeys(first.views)]
        if number <= _MAX_PLOTS:
            caption = f"{label}: example {first.examples[0]}, protocol {first.setup['protocol']}"
            yield Exhibit("panel" if len(scenes) == 1 else f"panel_{number}", caption, pictures.panel(patches, views))
    if rows:
        yield Exhibit("flows", "The flows beside the ground truth", pictures.flows(rows))


def _parameter_plots(series: Sequence[Series], apart: Sequence[str]) -> Iterator[Exhibit]:
    groups = collections.defaultdict(list)
    for one in series:
        groups[values_of(one.setup, [*apart, "defense"]), one.patch].append(one)
    for number, members in enumerate([group for group in groups.values() if len(group) > 1][:_MAX_PLOTS], 1):
        varying = [name for name in telling_fields([one.setup for one in members]) if name in DEFENSE_LEVELS]
        if len(varying) in (1, 2):
            setup = members[0].setup
            caption = f"{describe(setup, ['protocol', *apart, 'defense'])}, patch {members[0].patch}"
            yield Exhibit(f"parameters_{number}", caption, plots.parameter_plot(members, varying))
