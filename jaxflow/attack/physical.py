"""What happens to a printed patch before a camera: perspective, light, blur, noise and motion. A simulation."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxflow.arrays import Flow, Image, Overlay, Patch, Scalar, size_of
from jaxflow.defenses import bpda
from jaxflow.errors import InputError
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


@dataclasses.dataclass(frozen=True)
class Physical:
    """Each effect is drawn evenly from nothing up to its bound, anew for each pose."""

    max_tilt: float = 0.0  # degrees
    max_lighting: float = 0.0  # the share of the light that may be lost; a third of it as colour cast and as glare
    max_blur: float = 0.0  # standard deviation, in pixels of the patch
    max_noise: float = 0.0  # standard deviation
    moving: bool = False  # with the mean clean flow beneath it
    inked: bool = False  # each colour becomes the nearest that a printer reaches

    def __post_init__(self) -> None:
        bounds = {"max_tilt": 70, "max_lighting": 0.9, "max_blur": 8, "max_noise": 1}
        for name, bound in bounds.items():
            if not 0 <= getattr(self, name) <= bound:
                raise InputError(f"{name} is {getattr(self, name)}, but must be from 0 to {bound}.")

    def draw(self, key: PRNGKeyArray) -> Exposure:
        u = jax.random.uniform(key, (8,))
        gain = (1 - self.max_lighting * u[2]) * (1 - self.max_lighting / 3 * u[3:6])
        tilt = math.radians(self.max_tilt) * (2 * u[:2] - 1)
        return Exposure(tilt, gain, self.max_lighting / 3 * u[6], self.max_blur * u[7])

    def lit(self, colour: Image, exposure: Exposure) -> Image:
        if self.inked:
            colour = bpda.straight_through(colour, nearest_printable(colour))
        if self.max_lighting:
            colour = exposure.glare + (1 - exposure.glare) * exposure.gain[None, None] * colour
        if self.max_blur:
            rows, columns = (_blur_matrix(length, exposure.blur) for length in size_of(colour))
            colour = jnp.einsum("yh,hwc,xw->yxc", rows, colour, columns, precision=jax.lax.Precision.HIGHEST)
        return colour

    def untilt(self, points: Float[Array, "h w 2"], half: Array, exposure: Exposure) -> Float[Array, "h w 2"]:
        """From the camera's view to the patch's plane, both about the middle. `half` is half its (width, height).

        The nearest corner keeps its distance, so a tilted patch never covers more than an upright one.
        """
        if not self.max_tilt:
            return points
        slope = jnp.sin(exposure.tilt) / (_CAMERA_DISTANCE * (2 * half.max() + 1))
        flat = points / ((1 - jnp.sum(jnp.abs(slope) * half)) * jnp.cos(exposure.tilt))[None, None]
        return flat / jnp.maximum(1 - jnp.sum(flat * slope[None, None], -1, keepdims=True), 0.01)

    def motion(self, overlay: Overlay, clean: Flow | None) -> Float[Array, " 2"]:
        if not self.moving or clean is None:
            return jnp.zeros(2)
        alpha = jax.lax.stop_gradient(overlay[..., 3:])
        return jnp.sum(alpha * clean, (0, 1)) / jnp.maximum(jnp.sum(alpha), 1)

    def film(self, key: PRNGKeyArray, overlay: Overlay, motion: Array, frame_count: int) -> Float[Array, "*t h w 4"]:
        """The overlay of each frame, if they differ. The given one is that of the last frame but one."""
        if not (self.moving or self.max_noise):
            return overlay
        grid = pixel_grid(size_of(overlay))
        times = range(2 - frame_count, 2)
        film = jnp.stack(
            [sample(overlay, grid - t * motion[None, None]) if t and self.moving else overlay for t in times]
        )
        if not self.max_noise:
            return film
        level_key, noise_key = jax.random.split(key)
        noise = self.max_noise * jax.random.uniform(level_key) * jax.random.normal(noise_key, film[..., :3].shape)
        return jnp.concatenate([bpda.clip(film[..., :3] + noise), film[..., 3:]], -1)


@jax.jit(static_argnums=(0, 4))
def filmed(
    physical: Physical, key: PRNGKeyArray, overlay: Overlay, clean: Flow | None, frame_count: int
) -> tuple[Float[Array, " 2"], Float[Array, "*t h w 4"]]:
    """The motion of a patch that was placed with this key, and its overlay in each frame."""
    motion = physical.motion(overlay, clean)
    return motion, physical.film(jax.random.fold_in(key, 4), overlay, motion, frame_count)


def nearest_printable(colour: Image) -> Image:
    distances = jnp.sum((colour[:, :, None] - PRINTABLE[None, None]) ** 2, -1)
    return jnp.asarray(PRINTABLE)[jnp.argmin(distances, -1)]


def unprintability(patch: Patch) -> Scalar:
    """The mean squared distance of the visible colours from the nearest printable ones."""
    colour, alpha = patch[..., :3], patch[..., 3:]
    return jnp.sum(alpha * (colour - nearest_printable(jax.lax.stop_gradient(colour))) ** 2) / jnp.sum(alpha)


def _blur_matrix(length: int, deviation: Scalar) -> Float[Array, "length length"]:
    offsets = jnp.arange(length)[:, None] - jnp.arange(length)[None]
    return jax.nn.softmax(-0.5 * (offsets / jnp.maximum(deviation, 0.01)) ** 2, -1)
