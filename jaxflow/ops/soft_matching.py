"""Flow as the softmax-weighted mean of positions, and its smoothing by the likeness of features.

The features may be bfloat16. Scores, weights and positions are float32, since the flow is read directly from them.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxflow.arrays import Flow, size_of
from jaxflow.ops.attention import attention_weights
from jaxflow.ops.correlation import cost_volume
from jaxflow.ops.neighbours import mix_neighbours, neighbours
from jaxflow.ops.sampling import pixel_grid


def global_mean(query: Float[Array, "h w c"], key: Float[Array, "h w c"], vectors: Flow) -> Flow:
    """For each query, the mean of all the vectors, weighted by its attention to their keys."""
    c = query.shape[-1]
    scores = jnp.matmul(query.reshape(-1, c), key.reshape(-1, c).T, preferred_element_type=jnp.float32)
    return _weighted(attention_weights(scores, c), vectors).reshape(vectors.shape)


def local_mean(query: Float[Array, "h w c"], key: Float[Array, "h w c"], vectors: Flow) -> Flow:
    """`global_mean` over 3×3 cells. A neighbour off the map takes part, with a zero key and a zero vector."""
    scores = jnp.stack([jnp.sum(query.astype(jnp.float32) * shifted, -1) for shifted in neighbours(key)], -1)
    return mix_neighbours(vectors, attention_weights(scores, query.shape[-1])[..., None])


def global_match(first: Float[Array, "h w c"], second: Float[Array, "h w c"]) -> Flow:
    """The expected displacement of each cell of `first` to any cell of `second`."""
    grid = pixel_grid(size_of(first))
    return global_mean(first, second, grid) - grid


def local_match(first: Float[Array, "h w c"], second: Float[Array, "h w c"], radius: int) -> Flow:
    """`global_match` among the cells of the map that are at most `radius` away along each axis."""
    h, w, c = first.shape
    offsets = pixel_grid((2 * radius + 1, 2 * radius + 1)) - radius
    x, y = jnp.unstack(pixel_grid((h, w))[:, :, None] + offsets.reshape(1, 1, -1, 2), axis=-1)
    scores = c * cost_volume(first.astype(jnp.float32), second.astype(jnp.float32), radius)
    scores = jnp.where((x >= 0) & (x < w) & (y >= 0) & (y < h), scores, -jnp.inf)
    return _weighted(attention_weights(scores, c), offsets)


def _weighted(weights: Array, vectors: Array) -> Array:
    # An accelerator's default precision would round positions to a fraction of a cell.
    return jnp.matmul(weights, vectors.reshape(-1, 2), precision=jax.lax.Precision.HIGHEST)
