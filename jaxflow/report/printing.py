"""A patch at a physical size, without loss."""

import math
from pathlib import Path

import numpy as np
import PIL.Image
from jaxtyping import Float
from matplotlib.figure import Figure

from jaxflow.data.images import check_size, to_bytes
from jaxflow.errors import InputError
from jaxflow.files import replacing
from jaxflow.report.plots import save_figure

_CM_PER_INCH = 2.54
_LEAST_DPI = 300
_LONGEST_SIDE = 4096  # pixels; beyond it, fewer dots an inch still leave each pixel of the patch a sharp square
_WIDTHS = (0.1, 500)  # centimetres; a PDF's page ends at 508


def write_print(path: Path, patch: Float[np.ndarray, "rows columns 4"], centimetres: float) -> None:
    """On white, `centimetres` wide, as PDF or PNG. Pixels become squares of dots, which no viewer can blur."""
    rows, columns, _ = patch.shape
    if not (_WIDTHS[0] <= centimetres <= _WIDTHS[1] and centimetres * rows / columns <= _WIDTHS[1]):
        raise InputError(f"centimetres is {centimetres:g}, but a print's sides must be from 0.1 to 500.")
    inches = centimetres / _CM_PER_INCH
    factor = max(min(math.ceil(_LEAST_DPI * inches / columns), _LONGEST_SIDE // max(rows, columns)), 1)
    check_size("The print", (factor * rows, factor * columns))
    dots = to_bytes(patch[..., 3:] * patch[..., :3] + 1 - patch[..., 3:]).repeat(factor, 0).repeat(factor, 1)
    if path.suffix == ".pdf":
        figure = Figure((inches, inches * rows / columns))
        axes = figure.add_axes((0, 0, 1, 1))
        axes.imshow(dots, interpolation="none", aspect="auto")
        axes.set_axis_off()
        save_figure(path, figure)
    else:
        with replacing(path) as draft:
            PIL.Image.fromarray(dots).save(draft, dpi=(factor * columns / inches,) * 2)
