"""Blur from the lens, from glass before it and from the camera's motion."""

import cv2
import numpy as np
from jaxtyping import Int

from jaxflow.arrays import Size, size_of
from jaxflow.threats.corruptions.filters import smoothed, streaked, zoomed
from jaxflow.threats.corruptions.wrapping import Draws, Picture, truncated


def defocus_blur(image: Picture, severity: int, draws: Draws) -> Picture:
    """Blur with a disc, as a lens out of focus does."""
    radius, sigma = ((3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5))[severity - 1]
    # From radius 8 the disc is mirrored at the kernel's edge, which brightens by 1 %. The benchmark has that too.
    offsets = np.arange(-max(radius, 8), max(radius, 8) + 1)
    disc = np.add.outer(offsets**2, offsets**2) <= radius**2
    window = 5 if radius > 8 else 3
    return cv2.filter2D(image, -1, cv2.GaussianBlur(disc / disc.sum(), (window, window), sigma))


def glass_blur(image: Picture, severity: int, draws: Draws) -> Picture:
    """Blur and scatter the pixels, as frosted glass does."""
    sigma, distance, passes = ((0.7, 1, 2), (0.9, 2, 1), (1.0, 2, 3), (1.1, 3, 2), (1.5, 4, 2))[severity - 1]
    pixels = truncated(smoothed(image, (sigma, sigma), 4, cv2.BORDER_REPLICATE)).reshape(-1, 3)
    for _ in range(passes):
        pixels = pixels[scattering(size_of(image), distance, draws.shared)]
    return smoothed(pixels.reshape(image.shape) / 255, (sigma, sigma), 4, cv2.BORDER_REPLICATE)


def scattering(size: Size, distance: int, rng: np.random.RandomState) -> Int[np.ndarray, " pixels"]:
    """Find where each pixel's value comes from, after a pass in which each in turn copies a random neighbour.

    The pass runs backwards through the flat image. So a neighbour with a higher index has already taken another's
    value, and one with a lower index has not. Following those chains gives exactly the result of the loop.
    """
    height, width = size
    index = np.arange(height * width)
    inner = np.s_[distance + 1 : height - distance + 1, distance + 1 : width - distance + 1]
    visited = index.reshape(size)[inner].ravel()[::-1]
    across, down = rng.randint(-distance, distance, (len(visited), 2)).T
    neighbour = index.copy()
    neighbour[visited] += down * width + across
    end = np.maximum(neighbour, index)
    while not np.array_equal(further := end[end], end):  # each round doubles the length followed
        end = further
    return neighbour[end]


def motion_blur(image: Picture, severity: int, draws: Draws) -> Picture:
    """Smear along a random angle within 45° of the horizontal."""
    radius, sigma = ((10, 3), (15, 5), (15, 8), (15, 12), (20, 15))[severity - 1]
    return streaked(image, radius, sigma, draws.shared.uniform(-45, 45))


def zoom_blur(image: Picture, severity: int, draws: Draws) -> Picture:
    """Average over zooms into the centre, as when the camera moves forwards."""
    count, step = ((12, 0.01), (16, 0.01), (11, 0.02), (13, 0.02), (11, 0.03))[severity - 1]
    factors = np.arange(1, 1 + (count - 0.5) * step, step)  # arange's last bits decide how some sizes are rounded
    image = image.astype(np.float32)
    return sum((zoomed(image, factor, size_of(image)) for factor in factors), image) / (count + 1)
