"""Linear filters that several corruptions use, on a picture or on one plane."""

import math

import cv2
import numpy as np
from jaxtyping import Float

from jaxflow.arrays import Size

type Planes = Float[np.ndarray, "h w *channels"]


def smoothed(image: Planes, sigmas: tuple[float, float], reach: int, border: int) -> Planes:
    """Blur with a Gaussian of the deviations (down, across), cut off at `reach` deviations."""
    down, across = (cv2.getGaussianKernel(2 * int(reach * sigma + 0.5) + 1, sigma) for sigma in sigmas)
    return cv2.sepFilter2D(image, -1, across, down, borderType=border)


def streaked(image: Planes, radius: int, sigma: float, degrees: float) -> Planes:
    """Average each pixel with the 2·radius pixels that follow it along an angle, with Gaussian weights."""
    steps = np.arange(2 * radius + 1)
    weights = np.exp(-0.5 * (steps / sigma) ** 2)
    margin, angle, (height, width) = 2 * radius, math.radians(degrees), image.shape[:2]
    tops, lefts = (margin + np.rint(steps * slope).astype(int) for slope in (math.sin(angle), math.cos(angle)))
    padded = cv2.copyMakeBorder(image.astype(np.float32), margin, margin, margin, margin, cv2.BORDER_REPLICATE)
    total = np.zeros(image.shape, np.float32)
    for weight, top, left in zip((weights / weights.sum()).astype(np.float32), tops, lefts, strict=True):
        total += weight * padded[top : top + height, left : left + width]
    return total


def zoomed_size(size: Size, factor: float) -> Size:
    """Give the size of a whole zoom. It can exceed `size`, because the centre is cut at whole pixels."""
    height, width = (round(math.ceil(side / factor) * factor) for side in size)
    return height, width


def zoomed(image: Planes, factor: float, size: Size) -> Float[np.ndarray, "rows columns *channels"]:
    """Enlarge the centre bilinearly, corner pixel onto corner pixel, and keep `size` pixels from the top left."""
    sides = np.array(image.shape[:2])
    centre = np.ceil(sides / factor)
    top, left = (sides - centre) // 2
    down, across = (centre - 1) / (np.array(zoomed_size(image.shape[:2], factor)) - 1)
    to_source = np.array([[across, 0, left], [0, down, top]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    source = image.astype(np.float32, copy=False)  # OpenCV interpolates float64 in steps of 1/32 pixel
    return cv2.warpAffine(source, to_source, size[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)
