"""Plots of numbers: losses, quality against robustness, and sweeps over a defense's parameters."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from jaxflow.files import replacing
from jaxflow.report.labels import telling_fields, values_of
from jaxflow.report.series import Series
from jaxflow.runs.results import Candidate

_MARKERS = "ovDs^P*X"  # of the defenses in turn; the first three are the paper's
_LOSS = "loss (lower is stronger)"
_MEASURES = {"quality_epe": "quality (px)", "robustness_epe": "robustness (px)"}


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


def trade_off(series: Sequence[Series]) -> Figure | None:
    """Each pipeline's quality against its robustness under the attack that is aware of it (Figure 5)."""
    points = [(s, s.estimate("robustness_epe"), s.estimate("quality_epe")) for s in series if s.is_aware]
    placed = [(one, x.mean, y.mean) for one, x, y in points if x and y and x.mean > 0 and y.mean > 0]
    if len(placed) < 2:
        return None
    names = [n for n in telling_fields([one.setup for one, *_ in placed], ["network", "defense"]) if n != "defense"]
    figure = Figure((7.5, 4.2), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log", xlabel="robustness (px)", ylabel="quality (px)")
    colours: dict[str, str] = {}
    markers = dict(zip(dict.fromkeys(one.setup["defense"] for one, *_ in placed), itertools.cycle(_MARKERS)))
    for one, x, y in placed:
        colour = colours.setdefault(", ".join(values_of(one.setup, names or ["network"])), f"C{len(colours) % 10}")
        axes.plot(x, y, markers[one.setup["defense"]], color=colour, markersize=8)
    for axis, (low, high) in ((axes.xaxis, axes.get_xlim()), (axes.yaxis, axes.get_ylim())):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 8 * low else range(1, 10)))
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axis.set_minor_formatter(NullFormatter())
    keys = {label: Line2D([], [], color=colour, linewidth=6) for label, colour in colours.items()}
    keys |= {f"defense: {d}": Line2D([], [], color="0.3", marker=m, linestyle="") for d, m in markers.items()}
    for text in figure.legend(keys.values(), keys.keys(), frameon=False, loc="outside right upper").get_texts():
        text.set_parse_math(False)
    return figure


def parameter_plot(series: Sequence[Series], names: Sequence[str]) -> Figure:
    """Both measures over one parameter of a defense as curves, or over two as maps."""
    estimates = {
        m: {tuple(s.setup[n] for n in names): e.mean for s in series if (e := s.estimate(m))} for m in _MEASURES
    }
    estimates = {measure: means for measure, means in estimates.items() if means}
    figure = Figure((4.6 * max(len(estimates), 1), 3.6), layout="constrained")
    for place, (measure, means) in enumerate(estimates.items(), 1):
        axes = figure.add_subplot(1, len(estimates), place, xlabel=names[0], title=_MEASURES[measure])
        if len(names) == 1:
            axes.plot(*zip(*((key[0], mean) for key, mean in sorted(means.items())), strict=True), "o-")
        else:
            axes.set_ylabel(names[1])
            _map(figure, axes, means)
    return figure


def _map(figure: Figure, axes: Axes, means: dict[tuple, float]) -> None:
    across, down = (sorted(set(values)) for values in zip(*means, strict=True))
    grid = [means.get((x, y), np.nan) for y, x in itertools.product(down, across)]
    figure.colorbar(axes.pcolormesh(across, down, np.reshape(grid, (len(down), -1)), shading="nearest"))
