"""Flow as colour: the hue is the direction and the saturation the length."""

from collections.abc import Iterable

import flow_vis
import numpy as np
from jaxtyping import Float

_SMALLEST_SCALE = 1.0  # pixels; so that near-zero flow is drawn near white, not blown up


def colour_scale(flows: Iterable[Float[np.ndarray, "_h _w 2"]]) -> float:
    """One length of full saturation for all the flows. A few wild pixels do not bleach the rest."""
    lengths = (np.percentile(np.hypot(*_finite(flow[::2, ::2]).T), 99) for flow in flows)
    return float(max(_SMALLEST_SCALE, *lengths))


def flow_colours(flow: Float[np.ndarray, "h w 2"], scale: float) -> Float[np.ndarray, "h w 3"]:
    u, v = np.moveaxis(_finite(flow) / scale, -1, 0)
    shrink = 1 / np.maximum(1.0001 * np.hypot(u, v), 1)  # beyond the scale flow_vis would darken abruptly
    return flow_vis.flow_uv_to_colors(u * shrink, v * shrink) / 255


def _finite(flow: np.ndarray) -> np.ndarray:
    return np.nan_to_num(flow.astype(np.float32), posinf=0, neginf=0)
