"""Random crops of training frames, and the augmentation of Ranjan et al."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxflow.arrays import Frames, Size, size_of
from jaxflow.ops.sampling import pixel_grid, sample

_MAX_STRETCH = 1.15


def random_crop(key: PRNGKeyArray, frames: Frames, size: Size, augment: bool) -> Float[Array, "t rows columns 3"]:
    """The same window of every frame. To `augment` is to mirror half of the time, and to enlarge each axis."""
    corner_key, stretch_key, mirror_key = jax.random.split(key, 3)
    stretch = jax.random.uniform(stretch_key, (2,), minval=1, maxval=_MAX_STRETCH) if augment else jnp.ones(2)
    room = (stretch * jnp.array(size_of(frames))).astype(int) - jnp.array(size)
    corner = jax.random.randint(corner_key, (2,), 0, room + 1)
    if not augment:
        return jax.lax.dynamic_slice(frames, (0, *corner, 0), (len(frames), *size, 3))
    points = (pixel_grid(size) + corner[None, None, ::-1] + 0.5) / stretch[None, None, ::-1] - 0.5
    points = jnp.where(jax.random.bernoulli(mirror_key), points[:, ::-1], points)
    return jax.vmap(lambda frame: sample(frame, points, "edge"))(frames)
