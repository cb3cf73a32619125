"""Telea's inpainting, by OpenCV in a host callback."""

import cv2
import numpy as np
from jaxtyping import Array, UInt8

from jaxflow.arrays import Mask
from jaxflow.errors import InputError
from jaxflow.ops.host import call_on_host

_MAX_RADIUS = 100  # OpenCV silently clamps to this


def telea(image: UInt8[Array, "h w 3"], mask: Mask, *, radius: int) -> UInt8[Array, "h w 3"]:
    if not 1 <= radius <= _MAX_RADIUS:
        raise InputError(f"radius is {radius}, but must be from 1 to {_MAX_RADIUS}.")

    def inpaint(pixels: np.ndarray, holes: np.ndarray) -> np.ndarray:
        if 1 in holes.shape:  # OpenCV would read a second row or column, outside the image
            return inpaint(*(x.repeat(2, 0).repeat(2, 1) for x in (pixels, holes)))[::2, ::2]
        return cv2.inpaint(pixels, holes.view(np.uint8), radius, cv2.INPAINT_TELEA)  # it releases the GIL

    return call_on_host(inpaint, image, image, mask)
