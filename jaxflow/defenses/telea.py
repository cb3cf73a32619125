"""Telea's inpainting, by OpenCV in a host callback."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import jax
import numpy as np
from jaxtyping import Array, UInt8

from jaxflow.arrays import Mask
from jaxflow.errors import InputError

_MAX_RADIUS = 100  # OpenCV silently clamps to this


def telea(image: UInt8[Array, "h w 3"], mask: Mask, *, radius: int) -> UInt8[Array, "h w 3"]:
    """Under `vmap` the whole batch crosses to the host at once, and is inpainted on all cores."""
    if not 1 <= radius <= _MAX_RADIUS:
        raise InputError(f"radius is {radius}, but must be from 1 to {_MAX_RADIUS}.")
    result = jax.ShapeDtypeStruct(image.shape, image.dtype)
    on_host = functools.partial(_inpaint_batch, radius=radius)
    return jax.pure_callback(on_host, result, image, mask, vmap_method="broadcast_all")


def _inpaint_batch(images: Any, masks: Any, radius: int) -> np.ndarray:
    # No jnp in here: the device that would run it is waiting for this function.
    images, masks = np.asarray(images), np.asarray(masks).view(np.uint8)
    filled = np.empty_like(images, order="C")

    def inpaint(index: tuple[int, ...]) -> None:
        filled[index] = cv2.inpaint(images[index], masks[index], radius, cv2.INPAINT_TELEA)

    with ThreadPoolExecutor(cv2.getNumberOfCPUs()) as pool:  # cv2.inpaint releases the GIL
        list(pool.map(inpaint, np.ndindex(images.shape[:-3])))
    return filled
