"""What happens to a printed patch before a camera: perspective, light, blur, noise and motion. A simulation."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxflow.arrays import Flow, Image, Overlay, Patch, Scalar, size_of
from jaxflow.defenses import bpda
from jaxflow.descriptions import Physical
from jaxflow.ops.sampling import pixel_grid, sample

_CAMERA_DISTANCE = 3.0  # in sides of the patch
# Nominal sRGB of paper under no, each and all of the inks, indexed [cyan, magenta, yellow].
_INKS = np.array(
    [
        [[[250, 250, 250], [255, 242, 0]], [[236, 0, 140], [237, 28, 36]]],
        [[[0, 174, 239], [0, 166, 81]], [[46, 49, 146], [35, 31, 32]]],
    ]
)
_TINTS = np.stack([np.linspace(1, 0, 7), np.linspace(0, 1, 7)], -1)
PRINTABLE = np.einsum("ac,bm,dy,cmyk->abdk", _TINTS, _TINTS, _TINTS, _INKS / 255).reshape(-1, 3).astype(np.float32)


class Exposure(NamedTuple):
    tilt: Float[Array, " 2"]  # radians, about the patch's vertical and horizontal axis
    gain: Float[Array, " 3"]
    glare: Scalar
    blur: Scalar


def draw_exposure(physical: Physical, key: PRNGKeyArray) -> Exposure:
    u = jax.random.uniform(key, (8,))
    gain = (1 - physical.max_lighting * u[2]) * (1 - physical.max_lighting / 3 * u[3:6])
    tilt = math.radians(physical.max_tilt) * (2 * u[:2] - 1)
    return Exposure(tilt, gain, physical.max_lighting / 3 * u[6], physical.max_blur * u[7])


def expose(physical: Physical, colour: Image, exposure: Exposure) -> Image:
    """The colours as they are printed, lit and blurred."""
    if physical.inked:
        colour = bpda.straight_through(colour, nearest_printable(colour))
    if physical.max_lighting:
        colour = exposure.glare + (1 - exposure.glare) * exposure.gain[None, None] * colour
    if physical.max_blur:
        rows, columns = (_blur_matrix(length, exposure.blur) for length in size_of(colour))
        colour = jnp.einsum("yh,hwc,xw->yxc", rows, colour, columns, precision=jax.lax.Precision.HIGHEST)
    return colour


def untilt(points: Float[Array, "h w 2"], half: Array, tilt: Array) -> Float[Array, "h w 2"]:
    """From the camera's view to the patch's plane, both about the middle. `half` is half its (width, height).

    The nearest corner keeps its distance, so a tilted patch never covers more than an upright one.
    """
    slope = jnp.sin(tilt) / (_CAMERA_DISTANCE * (2 * half.max() + 1))
    flat = points / ((1 - jnp.sum(jnp.abs(slope) * half)) * jnp.cos(tilt))[None, None]
    return flat / jnp.maximum(1 - jnp.sum(flat * slope[None, None], -1, keepdims=True), 0.01)


def motion_of(physical: Physical, overlay: Overlay, clean: Flow | None) -> Float[Array, " 2"]:
    """A moving patch follows the mean clean flow beneath it."""
    if not physical.moving or clean is None:
        return jnp.zeros(2)
    alpha = jax.lax.stop_gradient(overlay[..., 3:])
    return jnp.sum(alpha * clean, (0, 1)) / jnp.maximum(jnp.sum(alpha), 1)


def overlays_in_time(physical: Physical, key: PRNGKeyArray, overlay: Overlay, motion: Array, frames: int) -> Array:
    """The overlay of each frame, with its motion and noise. The given one is that of the last frame but one."""
    if not (physical.moving or physical.max_noise):
        return overlay[None]
    grid, times = pixel_grid(size_of(overlay)), range(2 - frames, 2)
    moved = [sample(overlay, grid - t * motion[None, None]) if t and physical.moving else overlay for t in times]
    overlays = jnp.stack(moved)
    if not physical.max_noise:
        return overlays
    level_key, noise_key = jax.random.split(key)
    noise = physical.max_noise * jax.random.uniform(level_key) * jax.random.normal(noise_key, overlays[..., :3].shape)
    return jnp.concatenate([bpda.clip(overlays[..., :3] + noise), overlays[..., 3:]], -1)


def nearest_printable(colour: Image) -> Image:
    distances = jnp.sum((colour[:, :, None] - PRINTABLE[None, None]) ** 2, -1)
    return jnp.asarray(PRINTABLE)[jnp.argmin(distances, -1)]


def unprintability(patch: Patch) -> Scalar:
    """The mean squared distance of the visible colours from the nearest printable ones."""
    colour, alpha = jnp.split(patch, [3], -1)
    return jnp.sum(alpha * (colour - nearest_printable(jax.lax.stop_gradient(colour))) ** 2) / jnp.sum(alpha)


def _blur_matrix(length: int, deviation: Scalar) -> Float[Array, "length length"]:
    offsets = jnp.arange(length)[:, None] - jnp.arange(length)[None]
    return jax.nn.softmax(-0.5 * (offsets / jnp.maximum(deviation, 0.01)) ** 2, -1)
