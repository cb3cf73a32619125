"""Where a patch goes: drawing a pose, and rendering the patch in it."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxflow.arrays import Overlay, Patch, Scalar, Size, size_of
from jaxflow.defenses import bpda
from jaxflow.descriptions import Placement
from jaxflow.ops.padding import pad
from jaxflow.ops.sampling import pixel_grid, sample
from jaxflow.threats.physical import Exposure, draw_exposure, expose, untilt


class Pose(NamedTuple):
    corner: Int[Array, " 2"]  # top-left, before the patch is turned and scaled about its middle
    angle: Scalar  # radians
    scale: Scalar
    brightness: Scalar  # added to every colour
    exposure: Exposure


def draw_pose(placement: Placement, key: PRNGKeyArray, patch: Patch, size: Size) -> Pose:
    exposure = draw_exposure(placement.physical, jax.random.fold_in(key, 2))
    if placement.position is not None:
        return Pose(jnp.array(placement.position), jnp.float32(0), jnp.float32(1), jnp.float32(0), exposure)
    shape_key, corner_key = jax.random.split(key)
    turn, zoom, light = jax.random.uniform(shape_key, (3,), minval=-1, maxval=1)
    angle, scale = turn * math.radians(placement.max_angle), 1 + zoom * placement.max_zoom
    low, high = _corners(placement, patch, angle, scale, size)
    corner = jax.random.randint(corner_key, (2,), low, high + 1)
    return Pose(corner, angle, scale, light * placement.max_brightness, exposure)


def render(placement: Placement, patch: Patch, pose: Pose, size: Size) -> Overlay:
    """The patch in its pose on a transparent sheet. At angle 0 and scale 1 it is an exact copy."""
    # Only a window that holds every pose is sampled, not the frame.
    side = math.ceil((math.hypot(*patch.shape[:2]) + 2) * (1 + placement.max_zoom)) + 3
    window = (min(side, size[0]), min(side, size[1]))
    middle = pose.corner + _half(patch)
    origin = jnp.clip(jnp.round(middle - side / 2).astype(int), 0, jnp.array(size) - jnp.array(window))
    places = pixel_grid(window) + (origin - pose.corner)[None, None, ::-1]  # from the patch's first pixel
    colour = expose(placement.physical, jnp.asarray(patch[..., :3]), pose.exposure)
    patch = jnp.concatenate([bpda.clip(colour + pose.brightness), patch[..., 3:]], -1)
    posed = (_coarsely if placement.coarse else _bilinearly)(placement, patch, pose, places)
    return jax.lax.dynamic_update_slice(jnp.zeros((*size, 4)), posed, (*origin, 0))


@jax.jit(static_argnums=(0, 2))
def fits_every_pose(placement: Placement, patch: Patch, size: Size) -> Array:
    angles = jnp.radians(jnp.linspace(-placement.max_angle, placement.max_angle, 181))
    low, high = jax.lax.map(lambda a: _corners(placement, patch, a, jnp.float32(1 + placement.max_zoom), size), angles)
    return (low <= high).all()


def _corners(placement: Placement, patch: Patch, angle: Scalar, scale: Scalar, size: Size) -> tuple[Array, Array]:
    if placement.coarse:
        shift, sides = _resized_box(patch, scale)
        low, high = -shift, jnp.array(size) - sides - shift
    else:
        low, high = _corner_range(patch, angle, scale, size)
    if not placement.margin:
        return low, high
    side = jnp.round(scale * jnp.array(patch.shape[:2])).astype(int)
    return jnp.maximum(low, side), jnp.minimum(high, jnp.array(size) - side - 3)


def _bilinearly(placement: Placement, patch: Array, pose: Pose, places: Float[Array, "h w 2"]) -> Overlay:
    """Sample colour and alpha once."""
    rim = ((1, 1), (1, 1))
    rimmed = jnp.concatenate([pad(patch[..., :3], rim, mode="edge"), pad(patch[..., 3:], rim)], -1)
    return sample(rimmed, _sources(placement, patch, pose, places) + 1, "edge")


def _coarsely(placement: Placement, patch: Array, pose: Pose, places: Float[Array, "h w 2"]) -> Overlay:
    """Turn by nearest neighbour, resize to whole pixels, and round alpha up.

    That leaves a hard edge in the colours under alpha 0, which can decide what a defense flags.
    """
    sources = _sources(placement, patch, pose._replace(scale=jnp.float32(1)), pixel_grid(size_of(patch)))
    turned = sample(patch, jnp.round(sources))
    shift, sides = (x[None, None, ::-1] for x in _resized_box(patch, pose.scale))
    centres = places - shift + 0.5
    resized = sample(turned, centres * jnp.array([[patch.shape[1::-1]]]) / sides - 0.5, "edge")
    covered = ((centres > 0) & (centres < sides)).all(-1) & (resized[..., 3] > 0)
    return resized.at[..., 3].set(covered.astype(resized.dtype))


def _sources(placement: Placement, patch: Patch, pose: Pose, places: Float[Array, "h w 2"]) -> Float[Array, "h w 2"]:
    """The points of the patch that the pose brings to these places."""
    half = _half(patch)[::-1]
    x, y = jnp.unstack((places - half[None, None]) / pose.scale, axis=-1)
    cos, sin = jnp.cos(pose.angle), jnp.sin(pose.angle)
    points = jnp.stack([cos * x + sin * y, cos * y - sin * x], -1)
    return (untilt(points, half, pose.exposure.tilt) if placement.physical.max_tilt else points) + half[None, None]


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
