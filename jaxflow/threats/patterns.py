"""Patches as RGBA arrays: the disc, and the patterns that need no training."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxflow.arrays import Patch, Size
from jaxflow.data.images import check_size


class BilinearPatch(np.ndarray):
    """A patch that is posed bilinearly, as jaxflow poses its own. Any other gets the pose of the paper's code."""

    at = property(lambda self: jnp.asarray(self).at)  # as a JAX array has it

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Its mean is a plain number, and not a patch."""
        return array[()] if return_scalar else array.view(type(self))


def with_pose(patch: Patch, coarse: bool | None) -> Patch:
    """Mark how the patch was posed in its training."""
    return np.asarray(patch) if coarse else np.array(patch).view(BilinearPatch)


def disc_patch(colour: Float[Array | np.ndarray, "rows columns 3"], protocol: str = "wacv") -> Patch:
    """The colours, opaque where a pixel's centre lies within half the side of the middle.

    The disc of the protocol "ranjan" lies around a pixel, and its radius is 2 less.
    """
    rows, columns, _ = colour.shape
    y, x = np.indices((rows, columns))
    if protocol == "ranjan":
        inside = (y - rows // 2) ** 2 + (x - columns // 2) ** 2 <= max(min(rows, columns) // 2 - 2, 0) ** 2
    else:
        inside = (2 * y + 1 - rows) ** 2 + (2 * x + 1 - columns) ** 2 <= min(rows, columns) ** 2
    return np.dstack([colour, inside]).astype(np.float32).view(BilinearPatch)


def checkerboard(size: int, protocol: str = "wacv") -> Patch:
    """The paper's manual patch: single pixels, white where row + column is even."""
    check_size("The patch", (size, size))
    return disc_patch(1.0 - np.indices((size, size, 3))[:2].sum(0) % 2, protocol)


def stripes(size: int, protocol: str = "wacv") -> Patch:
    """Upright black and white stripes, four pixels wide: a pattern that matches itself at many shifts."""
    check_size("The patch", (size, size))
    return disc_patch(1.0 * (np.indices((size, size, 3))[1] % 8 < 4), protocol)


def random_patch(size: int, seed: int = 0, protocol: str = "wacv") -> Patch:
    """Uniform noise: what a trained patch has to beat."""
    check_size("The patch", (size, size))
    return disc_patch(jax.random.uniform(jax.random.key(seed), (size, size, 3)), protocol)


def grating(generator: np.random.Generator, size: int) -> np.ndarray:
    """A square wave of any direction and of a period from 2 px up, in grey or in two colours."""
    angle, period = generator.uniform(0, np.pi), 2 * (max(size, 4) / 3) ** generator.random()
    rows, columns = np.indices((size, size))
    phase = (columns * np.cos(angle) + rows * np.sin(angle)) / period
    shifts = generator.integers(0, 2, 3) / 2 * generator.integers(0, 2)
    return ((phase[..., None] + shifts) % 1 < 0.5).astype(np.float32)


def grey(size: Size, with_spot: bool) -> Array:
    """Colours to start from. A detector that divides by the frame's highest score flags less beside a sharp spot."""
    colours = np.full((*size, 3), 0.5, np.float32)
    if with_spot and min(size) >= 3:
        row, column = size[0] // 2, size[1] // 2
        colours[row - 1 : row + 2, column - 1 : column + 2] = np.indices((3, 3, 3))[:2].sum(0) % 2
    return jnp.asarray(colours)
