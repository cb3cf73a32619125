"""Patches: the disc, the untrained ones, and their files."""

from pathlib import Path

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxflow.arrays import Patch
from jaxflow.data.images import check_size, decode, write_image
from jaxflow.errors import InputError, one_line


def disc_patch(colour: Float[Array, "rows columns 3"], protocol: str = "wacv") -> Patch:
    """The colours, opaque where a pixel's centre lies within half the side of the middle.

    The disc of the protocol "ranjan" lies around a pixel, and its radius is 2 less.
    """
    rows, columns, _ = colour.shape
    y, x = jnp.indices((rows, columns))
    if protocol == "ranjan":
        inside = (y - rows // 2) ** 2 + (x - columns // 2) ** 2 <= max(min(rows, columns) // 2 - 2, 0) ** 2
    else:
        inside = (2 * y + 1 - rows) ** 2 + (2 * x + 1 - columns) ** 2 <= min(rows, columns) ** 2
    return jnp.concatenate([colour, inside[..., None].astype(colour.dtype)], -1)


def checkerboard(size: int, protocol: str = "wacv") -> Patch:
    """The paper's manual patch: single pixels, white where row + column is even."""
    check_size("The patch", (size, size))
    white = jnp.indices((size, size)).sum(0) % 2 == 0
    return disc_patch(jnp.repeat(white[..., None], 3, -1).astype(jnp.float32), protocol)


def stripes(size: int, protocol: str = "wacv") -> Patch:
    """Upright black and white stripes, four pixels wide: a pattern that matches itself at many shifts."""
    check_size("The patch", (size, size))
    white = jnp.indices((size, size, 3))[1] % 8 < 4
    return disc_patch(white.astype(jnp.float32), protocol)


def random_patch(size: int, seed: int | Array = 0, protocol: str = "wacv") -> Patch:
    """Uniform noise: what a trained patch has to beat."""
    check_size("The patch", (size, size))
    return disc_patch(jax.random.uniform(jax.random.key(seed), (size, size, 3)), protocol)


def save_patch(path: str | Path, patch: Patch | np.ndarray) -> None:
    """An RGBA PNG. The colour under alpha 0 is kept, since a turned patch blends it into its rim."""
    write_image(Path(path), patch)


def load_patch(path: str | Path, protocol: str = "wacv") -> Patch:
    """An image or a .npy array. One without alpha gets the disc."""
    path = Path(path)
    values = _read_array(path) if path.suffix.lower() == ".npy" else _read_picture(path)
    if np.issubdtype(values.dtype, np.unsignedinteger):
        values = values / np.iinfo(values.dtype).max
    if not ((values >= 0) & (values <= 1)).all():
        raise InputError(f"The patch {path} has values outside [0, 1]. Scale it, or store it as uint8.")
    patch = jnp.asarray(values, jnp.float32)
    if patch.shape[-1] == 4 and not patch[..., 3].any():
        raise InputError(f"The patch {path} is transparent everywhere. Save it with its alpha, or without any.")
    return patch if patch.shape[-1] == 4 else disc_patch(patch, protocol)


def _read_picture(path: Path) -> np.ndarray:
    pixels = np.atleast_3d(decode(path, cv2.IMREAD_UNCHANGED))
    return pixels[..., {1: [0, 0, 0], 2: [0, 0, 0, 1], 3: [2, 1, 0], 4: [2, 1, 0, 3]}[pixels.shape[-1]]]


def _read_array(path: Path) -> np.ndarray:
    try:
        values = np.lib.format.open_memmap(path, "r")  # mapped, so a false header allocates nothing
    except Exception as error:  # NumPy parses the header as Python, which can raise any type.
        raise InputError(f"Cannot read the patch {path} as an array of numbers: {one_line(error)}.") from error
    if values.ndim == 4 and len(values) == 1:  # as the PyTorch code of both papers stores it
        values = np.moveaxis(values[0], 0, -1)
    if values.ndim != 3 or values.shape[-1] not in (3, 4) or values.dtype.kind not in "fuib":
        raise InputError(f"The patch {path} must be [H, W, 3 or 4] or [1, 3 or 4, H, W], not {list(values.shape)}.")
    check_size(path, values.shape[:2])
    return np.asarray(values)
