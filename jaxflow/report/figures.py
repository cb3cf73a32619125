"""The loss curve, and the panel of the paper's Figure 1."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from jaxflow.arrays import Patch
from jaxflow.evaluation.scoring import NO_PATCH, View
from jaxflow.files import replacing
from jaxflow.report.colours import colour_scale, flow_colours

_MAX_PATCHES = 12  # rows of the panel
_PICTURE_INCHES = 3.0


def loss_curve(losses: Float[np.ndarray, " steps"]) -> Figure:
    figure = Figure((6, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel="step", ylabel="loss (1: flow unchanged, −1: reversed)")
    axes.plot(losses, color="0.75", linewidth=0.6, label="each step")
    if (window := len(losses) // 20) > 1:  # each step has its own pair and pose, so single losses scatter
        means = np.convolve(losses, np.full(window, 1 / window), "valid")
        axes.plot(np.arange(len(means)) + window / 2, means, label=f"mean of {window}")
    axes.legend(frameon=False)
    return figure


def panel(patches: Mapping[str, Patch], views: Mapping[tuple[str, str], View]) -> Figure:
    """A row per patch; per defense, the defended frame and its flow. All flows share one colour scale."""
    names = [NO_PATCH, *list(patches)[:_MAX_PATCHES]]
    defenses = list(dict.fromkeys(defense for defense, _ in views))
    scale = colour_scale(view.flow for view in views.values())
    h, w, _ = views[defenses[0], NO_PATCH].frame.shape
    height, width = _PICTURE_INCHES * min(h / w, 1), _PICTURE_INCHES * min(w / h, 1)
    widths = [min(height, 1.2)] + [width] * (2 * len(defenses))
    figure = Figure((sum(widths) + 0.2, len(names) * (height + 0.22) + 0.4), layout="compressed")
    grid = figure.subplots(len(names), len(widths), width_ratios=widths, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for row, name in zip(grid, names, strict=True):
        row[0].set_title("no patch" if name == NO_PATCH else name, fontsize=10, parse_math=False)
        picture = np.zeros((1, 1, 4)) if name == NO_PATCH else np.clip(np.asarray(patches[name]), 0, 1)
        row[0].imshow(picture)
        for defense, frame_axes, flow_axes in zip(defenses, row[1::2], row[2::2], strict=True):
            frame_axes.imshow(np.clip(views[defense, name].frame, 0, 1))
            flow_axes.imshow(flow_colours(views[defense, name].flow, scale))
            if name == NO_PATCH:
                frame_axes.set_title(f"frame, defense: {defense}", fontsize=10, parse_math=False)
                flow_axes.set_title("flow", fontsize=10)
    figure.supxlabel(f"Hue is the direction of the flow; full colour is {scale:.1f} px.", fontsize=10)
    return figure


def save_figure(path: Path, figure: Figure) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, dpi=120, bbox_inches="tight")
