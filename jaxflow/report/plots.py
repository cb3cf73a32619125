"""Plots of numbers: losses, clean against robustness EPE, and sweeps over parameters."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from jaxflow.evaluation.results import Candidate
from jaxflow.files import replacing
from jaxflow.report.cells import varying_fields

_MARKERS = "ovDs^P*X"  # of the defenses in turn; the first three are the paper's
_LOSS = "loss (lower is stronger)"
_MEASURES = {"quality_epe": "clean EPE (px)", "robustness_epe": "robustness EPE (px) ↓"}


def save_figure(path: Path, figure: Figure) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, dpi=110, metadata={"CreationDate": None} if path.suffix == ".pdf" else None)


def loss_curve(losses: Float[np.ndarray, " steps"]) -> Figure:
    figure = Figure((6, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel="step", ylabel=_LOSS)
    axes.plot(losses, color="0.75", linewidth=0.6, label="each step")
    if (window := len(losses) // 20) > 1:  # each step has its own pair and pose, so single losses scatter
        means = np.convolve(losses, np.full(window, 1 / window), "valid")
        axes.plot(np.arange(len(means)) + window / 2, means, label=f"mean of {window}")
    axes.legend(frameon=False)
    return figure


def selected_losses(candidates: Sequence[Candidate]) -> Figure:
    """A plot for each network, a colour for each defense, and a line for each run."""
    networks = list(dict.fromkeys(candidate.origin["network"] for candidate in candidates))
    defenses = list(dict.fromkeys(candidate.origin["defense"] for candidate in candidates))
    columns = min(len(networks), 4)
    rows = -(-len(networks) // columns)
    figure = Figure((max(3.2 * columns, 6), 3 * rows), layout="constrained")
    for place, network in enumerate(networks, 1):
        axes = figure.add_subplot(rows, columns, place, title=network, xlabel="step", ylabel=_LOSS)
        lines = {}
        for origin, losses in ((c.origin, c.losses) for c in candidates if c.origin["network"] == network):
            steps = (np.arange(len(losses)) + 0.5) * origin["steps"] / len(losses)
            colour = f"C{defenses.index(origin['defense']) % 10}"
            [lines[f"defense: {origin['defense']}"]] = axes.plot(steps, losses, color=colour, linewidth=0.9)
        for text in (axes.title, *axes.legend(lines.values(), lines.keys(), frameon=False).get_texts()):
            text.set_parse_math(False)
    return figure


def trade_off(cells: pd.DataFrame) -> Figure | None:
    """Each pipeline's clean EPE against its robustness EPE under the attack that is aware of it (Figure 5)."""
    means = _means(cells)
    cells = cells[cells["aware"] & (cells["protocol"] == "wacv") & (means > 0).all(axis=1)]
    if len(cells) < 2:
        return None
    names = [name for name in varying_fields(cells, ["network", "defense"]) if name != "defense"] or ["network"]
    figure = Figure((7.5, 4.2), layout="constrained")
    y, x = _MEASURES
    axes = figure.add_subplot(xscale="log", yscale="log", xlabel=_MEASURES[x], ylabel=_MEASURES[y])
    colours: dict[str, str] = {}
    markers = dict(zip(cells["defense"].unique(), itertools.cycle(_MARKERS)))
    for _, cell in cells.iterrows():
        colour = colours.setdefault(", ".join(cell[names].dropna()), f"C{len(colours) % 10}")
        axes.plot(cell[x].mean, cell[y].mean, markers[cell["defense"]], color=colour, markersize=8)
    for axis, (low, high) in ((axes.xaxis, axes.get_xlim()), (axes.yaxis, axes.get_ylim())):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 8 * low else range(1, 10)))
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axis.set_minor_formatter(NullFormatter())
    keys = {label: Line2D([], [], color=colour, linewidth=6) for label, colour in colours.items()}
    keys |= {f"defense: {d}": Line2D([], [], color="0.3", marker=m, linestyle="") for d, m in markers.items()}
    for text in figure.legend(keys.values(), keys.keys(), frameon=False, loc="outside right upper").get_texts():
        text.set_parse_math(False)
    return figure


def parameter_plot(cells: pd.DataFrame, parameters: pd.DataFrame) -> Figure:
    """Both measures over one numeric parameter as curves, or over two as maps."""
    means = _means(cells).dropna(axis=1, how="all")
    points, (across, *down) = parameters.join(means), parameters
    figure = Figure((4.6 * max(len(means.columns), 1), 3.6), layout="constrained")
    for place, measure in enumerate(means.columns, 1):
        axes = figure.add_subplot(1, len(means.columns), place, xlabel=across, title=_MEASURES[measure])
        if down:
            grid = points.pivot(index=down[0], columns=across, values=measure)
            figure.colorbar(axes.pcolormesh(grid.columns, grid.index, grid, shading="nearest"))
            axes.set_ylabel(str(down[0]))
        else:
            axes.plot(points.set_index(across)[measure].sort_index(), "o-")
    return figure


def _means(cells: pd.DataFrame) -> pd.DataFrame:
    return cells[list(_MEASURES)].map(lambda estimate: estimate.mean if estimate else np.nan)
