"""What an attack minimises: a distance from a target flow, plus a penalty on the patch."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxflow.arrays import Features, Field, Flow, Mask, Patch, Scalar, size_of
from jaxflow.ops.derivatives import derivative_magnitude
from jaxflow.ops.sampling import resize_flow

_SHORTEST = 1e-8  # pixels; PyTorch's floor in the cosine


def masked_mean(values: Field, mask: Mask) -> Scalar:
    return jnp.sum(jnp.where(mask, values, 0)) / jnp.maximum(jnp.sum(mask), 1)


def cosine_similarity(first: Flow, second: Flow) -> Field:
    """Per pixel. It is 0 where either flow is, with a finite gradient."""
    return jnp.sum(first * second, -1) / (_length(first) * _length(second))


DISTANCES = {
    "cosine": lambda flow, target: -cosine_similarity(flow, target),
    "epe": lambda flow, target: _length(flow - target),
    "mse": lambda flow, target: jnp.sum((flow - target) ** 2, -1),
}
TARGETS = ("negated", "zero", "constant", "random")


def target_flow(target: str | Float[Array, "rows columns 2"], scale: float, key: PRNGKeyArray, clean: Flow) -> Flow:
    """`scale` is both components of the constant target, and the bound on those of the random one."""
    if not isinstance(target, str):
        return resize_flow(target, size_of(clean))
    if target == "random":
        return jax.random.uniform(key, clean.shape, minval=-scale, maxval=scale)
    return -clean if target == "negated" else jnp.full_like(clean, scale if target == "constant" else 0)


def feature_loss(attacked: Features, clean: Features, outside: Mask) -> Scalar:
    """Minus the mean distance between the two, in the cells that the patch does not touch."""
    untouched = jax.image.resize(jnp.where(outside, 0.0, 1.0), size_of(clean), "linear") == 0
    return -masked_mean(jnp.mean(jax.vmap(_length)(attacked - clean), 0), untouched)


def roughness(patch: Patch, order: int) -> Scalar:
    """Σ G(alpha · colour) / Σ alpha, with the G of the defense that looks at derivatives of this order."""
    colour, alpha = patch[..., :3], patch[..., 3:]
    return jnp.sum(derivative_magnitude(alpha * colour, order)) / jnp.sum(alpha)


def _length(vectors: Float[Array, "h w c"]) -> Field:
    """With a floor, since the square root has no gradient at 0."""
    return jnp.sqrt(jnp.maximum(jnp.sum(vectors**2, -1), _SHORTEST**2))
