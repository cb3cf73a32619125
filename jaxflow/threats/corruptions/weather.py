"""Snow, frost and fog, drawn flat over the picture."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float

from jaxflow.arrays import size_of
from jaxflow.threats.corruptions.filters import streaked, zoomed, zoomed_size
from jaxflow.threats.corruptions.wrapping import Draws, Picture


def snow(image: Picture, severity: int, draws: Draws) -> Picture:
    """Whiten the scene and add streaks of falling snow."""
    mean, zoom, threshold, radius, sigma, kept = (
        (0.1, 3.0, 0.5, 10, 4, 0.8),
        (0.2, 2.0, 0.5, 12, 4, 0.7),
        (0.55, 4.0, 0.9, 12, 8, 0.7),
        (0.55, 4.5, 0.85, 12, 8, 0.65),
        (0.55, 2.5, 0.85, 12, 12, 0.55),
    )[severity - 1]
    height, width = size = size_of(image)
    field = zoomed(draws.fresh.normal(mean, 0.3, size), zoom, zoomed_size(size, zoom))
    flakes = np.where(field < threshold, 0, field.clip(max=1))
    streaks = streaked(flakes, radius, sigma, draws.shared.uniform(-135, -45))
    layer = np.rint(255 * streaks[:height, :width, None]) / 255
    grey = cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2GRAY)[..., None]
    return kept * image + (1 - kept) * np.maximum(image, 1.5 * grey + 0.5) + layer + layer[::-1, ::-1]


def frost(image: Picture, severity: int, draws: Draws, photographs: Sequence[np.ndarray]) -> Picture:
    """Blend in a random crop of a photograph of frost."""
    kept, added = ((1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75))[severity - 1]
    photograph = photographs[draws.shared.randint(len(photographs))]
    (height, width), (rows, columns) = size_of(image), size_of(photograph)
    scale = 1.1 * max(1, height / rows, width / columns)  # a tenth more leaves the crop room to move
    rows, columns = math.ceil(scale * rows), math.ceil(scale * columns)
    enlarged = cv2.resize(photograph, (columns, rows), interpolation=cv2.INTER_CUBIC)
    top, left = draws.shared.randint(rows - height), draws.shared.randint(columns - width)
    return kept * image + added / 255 * enlarged[top : top + height, left : left + width]


def fog(image: Picture, severity: int, draws: Draws) -> Picture:
    """Veil the scene with fractal clouds."""
    density, decay = ((1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4))[severity - 1]
    height, width = size_of(image)
    clouds = diamond_square(math.ceil(math.log2(max(height, width))), decay**-2, draws.shared)
    brightest = image.max()
    return (image + density * clouds[:height, :width, None]) * (brightest / (brightest + density))


def diamond_square(levels: int, roughness: float, rng: np.random.RandomState) -> Float[np.ndarray, "side side"]:
    """Draw a fractal that spans [0, 1] and wraps around, with a side of 2 ** levels.

    Each level doubles the grid. A new point is the mean of its four nearest neighbours plus uniform noise, which
    shrinks by the factor `roughness` from level to level.
    """
    grid = np.zeros((1, 1), np.float32)
    for level in range(levels):
        side = len(grid)
        noise = roughness**level * rng.uniform(-1, 1, (3, side, side)).astype(np.float32)
        across, down = grid + np.roll(grid, -1, 1), grid + np.roll(grid, -1, 0)
        centres = (across + np.roll(across, -1, 0)) / 4 + noise[0]
        finer = np.empty((2 * side, 2 * side), np.float32)
        finer[::2, ::2], finer[1::2, 1::2] = grid, centres
        finer[::2, 1::2] = (across + centres + np.roll(centres, 1, 0)) / 4 + noise[1]
        finer[1::2, ::2] = (down + centres + np.roll(centres, 1, 1)) / 4 + noise[2]
        grid = finer
    return (grid - grid.min()) / np.ptp(grid)
