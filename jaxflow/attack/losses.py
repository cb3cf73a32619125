"""What an attack minimises: a distance between two flows, plus a penalty on the patch."""

import jax
import jax.numpy as jnp

from jaxflow.arrays import Field, Flow, Mask, Patch, Scalar
from jaxflow.ops.derivatives import derivative_magnitude

_SHORTEST = 1e-8  # pixels; PyTorch's floor in the same formula


def masked_mean(values: Field, mask: Mask) -> Scalar:
    return jnp.sum(jnp.where(mask, values, 0)) / jnp.maximum(jnp.sum(mask), 1)


def cosine_similarity(first: Flow, second: Flow) -> Field:
    """Per pixel. It is 0 where either flow is, with a finite gradient."""
    return jnp.sum(_direction(first) * _direction(second), -1)


def roughness(patch: Patch, order: int) -> Scalar:
    """Σ G(alpha · colour) / Σ alpha, with the G of the defense that looks at derivatives of this order."""
    colour, alpha = patch[..., :3], patch[..., 3:]
    return jnp.sum(derivative_magnitude(alpha * colour, order)) / jnp.sum(alpha)


def _direction(flow: Flow) -> Flow:
    return flow * jax.lax.rsqrt(jnp.maximum(jnp.sum(flow**2, -1, keepdims=True), _SHORTEST**2))
