"""What a network saw and what it answered, at a size for pictures."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, UInt8

from jaxflow.arrays import Flow, Image, size_of
from jaxflow.data.flow_files import GroundTruth
from jaxflow.data.images import resize_image, to_bytes

_LONGEST_SIDE = 640


class View(NamedTuple):
    frame: UInt8[np.ndarray, "h w 3"]
    flow: Float[np.ndarray, "h w 2"]  # in pixels of the frames that were scored
    covered: Bool[np.ndarray, "h w"]  # by the threat
    truth: Float[np.ndarray, "h w 2"]  # NaN where it is unknown


def make_view(frame: Image, flow: Flow, visible: Bool[Array | np.ndarray, "h w"], truth: GroundTruth | None) -> View:
    h, w = size_of(frame)
    stride = -(-max(h, w) // _LONGEST_SIDE)
    rows, columns = np.arange(0, h, stride), np.arange(0, w, stride)
    known = np.full((len(rows), len(columns), 2), np.nan)
    if truth is not None:
        true_flow, valid = (np.asarray(values)[::stride, ::stride] for values in truth.at_size((h, w)))
        known = np.where(valid[..., None], true_flow, np.nan)
    return View(
        resize_image(to_bytes(frame), (len(rows), len(columns))),
        np.asarray(flow)[::stride, ::stride].astype(np.float16),
        ~np.asarray(visible)[::stride, ::stride],
        known.astype(np.float16),
    )
