"""Image derivatives, as the defenses and their penalties measure them."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxflow.arrays import Field

_FLOOR = 1e-6  # the paper's; it keeps the square root differentiable where the image is flat


def forward_difference(x: Float[Array, "h w c"], axis: int) -> Float[Array, "h w c"]:
    """x[i + 1] − x[i], with the array mirrored at its end: x[n] = x[n − 2]."""
    last = x.shape[axis] - 1
    mirrored = jax.lax.index_in_dim(x, max(last - 1, 0), axis)
    return jnp.concatenate([jax.lax.slice_in_dim(x, 1, None, axis=axis), mirrored], axis) - x


def derivative_magnitude(image: Float[Array, "h w c"], order: int) -> Field:
    """sqrt(Σ_channels (Dx^order I)² + (Dy^order I)² + 1e-6)."""
    down = across = image
    for _ in range(order):
        down, across = forward_difference(down, 0), forward_difference(across, 1)
    return jnp.sqrt(jnp.sum(down**2 + across**2, -1) + _FLOOR)
