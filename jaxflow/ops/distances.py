"""Lengths and means that keep a finite gradient."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxflow.arrays import Field, Mask, Scalar

_SHORTEST = 1e-8  # pixels; PyTorch's floor in the cosine


def masked_mean(values: Field, mask: Mask) -> Scalar:
    return jnp.sum(jnp.where(mask, values, 0)) / jnp.maximum(jnp.sum(mask), 1)


def floored_length(vectors: Float[Array, "h w c"]) -> Field:
    """The length of each vector. It has a floor, since the square root has no gradient at 0."""
    return jnp.sqrt(jnp.maximum(jnp.sum(vectors**2, -1), _SHORTEST**2))


def cosine_similarity(first: Float[Array, "h w c"], second: Float[Array, "h w c"]) -> Field:
    """Per pixel. It is 0 where either vector is, with a finite gradient."""
    return jnp.sum(first * second, -1) / (floored_length(first) * floored_length(second))


def root_mean_square(values: Float[Array, "..."]) -> Scalar:
    return jnp.sqrt(jnp.mean(values**2))


def unit_rms(values: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Scale to a root mean square of 1. Values that are not finite count as 0, and all zeros stay zeros."""
    values = jnp.where(jnp.isfinite(values), values, 0)
    values /= jnp.maximum(jnp.abs(values).max(), 1e-30)  # so that the squares neither vanish nor overflow
    return values / jnp.maximum(root_mean_square(values), 1e-30)


def into_ball(values: Float[Array, "*shape"], radius: float | Scalar) -> Float[Array, "*shape"]:
    """Scale down to a root mean square of at most `radius`."""
    return values * (radius / jnp.maximum(root_mean_square(values), radius))
