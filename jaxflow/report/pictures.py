"""Sheets of pictures: patches, defended frames and flows."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from matplotlib.figure import Figure

from jaxflow.evaluation.scoring import NO_PATCH
from jaxflow.evaluation.views import View
from jaxflow.report.colours import colour_scale, flow_colours

type Sheet = Mapping[tuple[str, str], np.ndarray]  # pictures by the titles of their row and their column

_WIDE, _SQUARE = 2.8, 1.3  # inches that a frame and a patch may take
_GAP, _TITLE, _LETTER = 0.06, 0.3, 0.075
_LONGEST_LABEL = 48  # letters
_OUTLINE = (0.0, 0.2, 0.9)


def panel(patches: Mapping[str, np.ndarray], views: Mapping[tuple[str, str], View]) -> Figure:
    """Figures 1, 2 and 6: a row per patch; per defense, the defended frame and its flow, on one colour scale."""
    scale = colour_scale(view.flow for view in views.values())
    pictures = {("no patch", "patch"): np.zeros((1, 1, 4))}
    pictures |= {(name, "patch"): patch for name, patch in patches.items()}
    for (defense, name), view in views.items():
        row = "no patch" if name == NO_PATCH else name
        pictures[row, f"frame, defense: {defense}"] = view.frame
        pictures[row, f"flow, defense: {defense}"] = flow_picture(view, scale)
    return sheet(pictures, f"Hue is the direction of the flow; full colour is {scale:.1f} px. A ring marks the patch.")


def flows(rows: Mapping[str, Sequence[View]]) -> Figure:
    """Figure 4: for each row, from its view without a patch and perhaps one with."""
    pictures = {}
    for name, (clean, *attacked) in rows.items():
        known = np.isfinite(clean.truth).all(-1, keepdims=True)
        scale = colour_scale([clean.truth, clean.flow, *(view.flow for view in attacked)])
        label = f"{name}\nfull colour: {scale:.1f} px"
        pictures[label, "frame"] = (attacked or [clean])[0].frame
        if known.any():
            pictures[label, "ground truth"] = np.where(known, flow_colours(clean.truth, scale), 0)
        for column, view in zip(("unattacked", "attacked"), (clean, *attacked), strict=False):
            pictures[label, column] = flow_picture(view, scale)
    return sheet(pictures, "Hue is the direction of the flow. Unknown ground truth is black.")


def sheet(pictures: Sheet, note: str = "") -> Figure:
    """Placed by hand: matplotlib's layout engines take seconds on this many axes."""
    rows, columns = (list(dict.fromkeys(titles)) for titles in zip(*pictures, strict=True))
    aspects = {key: picture.shape[1] / picture.shape[0] for key, picture in pictures.items()}
    framed = any(picture.shape[-1] == 3 for picture in pictures.values())
    height = min([_WIDE / max(aspects.values()), _WIDE * 0.75]) if framed else _SQUARE
    widths = [
        max(height * max(aspects.get((row, c), 0) for row in rows), _LETTER * len(_shortened(c))) for c in columns
    ]
    labels = [[_shortened(line) for line in row.splitlines() or [""]] for row in rows]
    margin = _LETTER * max(len(line) for lines in labels for line in lines) + 3 * _GAP
    lefts = margin + np.cumsum([0, *(width + _GAP for width in widths)])
    total = max(lefts[-1], _LETTER * len(note)), (1 + bool(note)) * _TITLE + len(rows) * (height + _GAP)
    figure = Figure(total)

    def write(x: float, y: float, text: str, align: str = "center") -> None:
        figure.text(x / total[0], y / total[1], text, ha=align, va="center", fontsize=9, parse_math=False)

    for column, left, width in zip(columns, lefts, widths, strict=False):
        write(left + width / 2, total[1] - _TITLE / 2, _shortened(column))
    for index, (row, lines) in enumerate(zip(rows, labels, strict=True)):
        bottom = total[1] - _TITLE - (index + 1) * height - index * _GAP
        write(margin - 2 * _GAP, bottom + height / 2, "\n".join(lines), "right")
        for column, left, width in zip(columns, lefts, widths, strict=False):
            if (row, column) in pictures:
                axes = figure.add_axes((left / total[0], bottom / total[1], width / total[0], height / total[1]))
                axes.imshow(pictures[row, column], interpolation="none")
                axes.set_axis_off()
    write(total[0] / 2, _TITLE / 2, note)
    return figure


def flow_picture(view: View, scale: float) -> np.ndarray:
    ring = cv2.morphologyEx(view.covered.astype(np.uint8), cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    return np.where(ring[..., None], _OUTLINE, flow_colours(view.flow, scale))


def _shortened(text: str) -> str:
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"
