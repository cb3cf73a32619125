"""Where a patch goes: drawing a pose, and rendering the patch in it."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxflow import defaults
from jaxflow.arrays import Mask, Overlay, Patch, Scalar, Size, size_of
from jaxflow.attack.physical import Exposure, Physical
from jaxflow.defenses import bpda
from jaxflow.errors import InputError
from jaxflow.ops.padding import pad
from jaxflow.ops.sampling import pixel_grid, sample


class Pose(NamedTuple):
    corner: Int[Array, " 2"]  # top-left, before the patch is turned and scaled about its middle
    angle: Scalar  # radians
    scale: Scalar
    brightness: Scalar  # added to every colour
    exposure: Exposure | None = None

    @classmethod
    def upright(cls, corner: Int[Array, " 2"]) -> "Pose":
        return cls(corner, jnp.float32(0), jnp.float32(1), jnp.float32(0))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Placement:
    """A random pose wholly inside the frame or, given a `position`, the patch as it is with its corner there."""

    position: tuple[int, int] | None = None
    max_angle: float = defaults.MAX_ANGLE  # degrees
    max_zoom: float = defaults.MAX_ZOOM  # the scale is 1 ± this
    max_brightness: float = 0.0
    margin: bool = False  # as Ranjan et al.: a patch's side from the top and the left, 3 px from the other edges
    physical: Physical = dataclasses.field(default_factory=Physical)  # it applies at a `position` too
    coarse: bool = False  # as the code of Scheurer et al.

    def __post_init__(self) -> None:
        if not (0 <= self.max_angle <= 180 and 0 <= self.max_zoom < 1 and 0 <= self.max_brightness < 1):
            raise InputError("max_angle must be from 0 to 180 degrees; max_zoom and max_brightness from 0 to below 1.")

    def check(self, patch: Patch, size: Size) -> None:
        """Refuse a patch that some pose would take out of the frame. Not for use under `jit`."""
        rows, columns, _ = patch.shape
        if self.position is not None:
            fits = all(0 <= self.position[axis] <= size[axis] - patch.shape[axis] for axis in range(2))
        else:
            fits = rows <= size[0] and columns <= size[1] and bool(self._fits_every_pose(patch, size))
        if not fits:
            where = "in every pose" if self.position is None else f"at {self.position}"
            where += ", with the margin of Ranjan et al" if self.margin and self.position is None else ""
            raise InputError(
                f"A {rows}×{columns} patch does not fit into {size[0]}×{size[1]} frames {where}.\n"
                "Choose a smaller patch, larger frames or crops, or another position."
            )

    @jax.jit(static_argnums=2)
    def _fits_every_pose(self, patch: Patch, size: Size) -> Array:
        angles = jnp.radians(jnp.linspace(-self.max_angle, self.max_angle, 181))
        low, high = jax.lax.map(lambda a: self._corners(patch, a, jnp.float32(1 + self.max_zoom), size), angles)
        return (low <= high).all()

    def _corners(self, patch: Patch, angle: Scalar, scale: Scalar, size: Size) -> tuple[Array, Array]:
        if self.coarse:
            shift, sides = _resized_box(patch, scale)
            low, high = -shift, jnp.array(size) - sides - shift
        else:
            low, high = _corner_range(patch, angle, scale, size)
        if not self.margin:
            return low, high
        side = jnp.round(scale * jnp.array(patch.shape[:2])).astype(int)
        return jnp.maximum(low, side), jnp.minimum(high, jnp.array(size) - side - 3)

    def draw(self, key: PRNGKeyArray, patch: Patch, size: Size) -> Pose:
        exposure = self.physical.draw(jax.random.fold_in(key, 2))
        if self.position is not None:
            return Pose.upright(jnp.array(self.position))._replace(exposure=exposure)
        shape_key, corner_key = jax.random.split(key)
        turn, zoom, light = jax.random.uniform(shape_key, (3,), minval=-1, maxval=1)
        angle, scale = turn * math.radians(self.max_angle), 1 + zoom * self.max_zoom
        low, high = self._corners(patch, angle, scale, size)
        corner = jax.random.randint(corner_key, (2,), low, high + 1)
        return Pose(corner, angle, scale, light * self.max_brightness, exposure)

    def render(self, patch: Patch, pose: Pose, size: Size) -> Overlay:
        """At angle 0 and scale 1 it is an exact copy."""
        # Only a window that holds every pose is sampled, not the frame.
        side = math.ceil((math.hypot(*patch.shape[:2]) + 2) * (1 + self.max_zoom)) + 3
        window = (min(side, size[0]), min(side, size[1]))
        middle = pose.corner + _half(patch)
        origin = jnp.clip(jnp.round(middle - side / 2).astype(int), 0, jnp.array(size) - jnp.array(window))
        places = pixel_grid(window) + (origin - pose.corner)[None, None, ::-1]  # from the patch's first pixel
        colour = patch[..., :3] if pose.exposure is None else self.physical.lit(patch[..., :3], pose.exposure)
        patch = jnp.concatenate([bpda.clip(colour + pose.brightness), patch[..., 3:]], -1)
        posed = (self._in_steps if self.coarse else self._at_once)(patch, pose, places)
        return jax.lax.dynamic_update_slice(jnp.zeros((*size, 4)), posed, (*origin, 0))

    @jax.jit(static_argnums=3)
    def place(self, key: PRNGKeyArray, patch: Patch, size: Size) -> Overlay:
        return self.render(patch, self.draw(key, jax.lax.stop_gradient(patch), size), size)

    def _at_once(self, patch: Patch, pose: Pose, places: Float[Array, "h w 2"]) -> Overlay:
        """One bilinear sampling of colour and alpha."""
        rim = ((1, 1), (1, 1))
        rimmed = jnp.concatenate([pad(patch[..., :3], rim, mode="edge"), pad(patch[..., 3:], rim)], -1)
        return sample(rimmed, self._sources(patch, pose, places) + 1, "edge")

    def _in_steps(self, patch: Patch, pose: Pose, places: Float[Array, "h w 2"]) -> Overlay:
        """Turn by nearest neighbour, resize to whole pixels, and round alpha up.

        That leaves a hard edge in the colours under alpha 0, which can decide what a defense flags.
        """
        sources = self._sources(patch, pose._replace(scale=jnp.float32(1)), pixel_grid(size_of(patch)))
        turned = sample(patch, jnp.round(sources))
        shift, sides = (x[None, None, ::-1] for x in _resized_box(patch, pose.scale))
        centres = places - shift + 0.5
        resized = sample(turned, centres * jnp.array([[patch.shape[1::-1]]]) / sides - 0.5, "edge")
        covered = ((centres > 0) & (centres < sides)).all(-1) & (resized[..., 3] > 0)
        return resized.at[..., 3].set(covered.astype(resized.dtype))

    def _sources(self, patch: Patch, pose: Pose, places: Float[Array, "h w 2"]) -> Float[Array, "h w 2"]:
        """The points of the patch that the pose brings to these places."""
        half = _half(patch)[::-1]
        x, y = jnp.unstack((places - half[None, None]) / pose.scale, axis=-1)
        cos, sin = jnp.cos(pose.angle), jnp.sin(pose.angle)
        points = jnp.stack([cos * x + sin * y, cos * y - sin * x], -1)
        points = points if pose.exposure is None else self.physical.untilt(points, half, pose.exposure)
        return points + half[None, None]


def outside(overlay: Overlay) -> Mask:
    """The pixels that the patch does not touch."""
    return overlay[..., 3] == 0


def _half(patch: Patch) -> Float[Array, " 2"]:
    """From the centre of the first pixel to the middle, as (row, column)."""
    return (jnp.array(patch.shape[:2]) - 1) / 2


def _resized_box(patch: Patch, scale: Scalar) -> tuple[Int[Array, " 2"], Int[Array, " 2"]]:
    """Of a coarse pose: how far its corner lies from the upright patch's, and its sides."""
    own = jnp.array(patch.shape[:2])
    sides = jnp.maximum((scale * own).astype(int), 1)
    return own // 2 - sides // 2, sides


def _corner_range(patch: Patch, angle: Scalar, scale: Scalar, size: Size) -> tuple[Array, Array]:
    """The least and the greatest corner that keep every visible pixel in the frame."""
    half, cos, sin = _half(patch), jnp.cos(angle), jnp.sin(angle)
    y, x = jnp.indices(patch.shape[:2]) - half[:, None, None]
    turned = jnp.abs(jnp.stack([sin * x + cos * y, cos * x - sin * y]))
    bleed = jnp.abs(cos) + jnp.abs(sin)  # bilinear sampling spreads a pixel up to its neighbours
    reach = scale * (jnp.max(turned * (patch[None, ..., 3] > 0), (1, 2)) + bleed)
    return jnp.ceil(reach - 1 - half).astype(int), jnp.floor(jnp.array(size) - half - reach).astype(int)
