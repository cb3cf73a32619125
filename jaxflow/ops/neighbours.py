"""Weighted means over each cell's 3×3 neighbourhood."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxflow.arrays import Flow
from jaxflow.ops.blocks import depth_to_space
from jaxflow.ops.padding import pad


def neighbours(x: Float[Array, "h w c"]) -> list[Float[Array, "h w c"]]:
    """The map shifted to each of the nine neighbours, row by row, with zeros off the map."""
    (h, w, _), padded = x.shape, pad(x, ((1, 1), (1, 1)))
    return [padded[i : i + h, j : j + w] for i in range(3) for j in range(3)]


def mix_neighbours(x: Float[Array, "h w c"], weights: Float[Array, "h w 9 mixes"]) -> Float[Array, "h w mixes*c"]:
    """Several weighted sums of each cell's neighbours, one after another in the channels."""
    mixed = sum(weights[:, :, k, :, None] * shifted[:, :, None] for k, shifted in enumerate(neighbours(x)))
    return jnp.reshape(mixed, (*x.shape[:2], -1))


def convex_upsample(flow: Flow, logits: Float[Array, "h w mask"]) -> Float[Array, "rows columns 2"]:
    """From flow in cells to flow in pixels, each of which is a convex mix of its cell's neighbours.

    The logits are ordered (neighbour, row, column), so their number, 9 · factor², sets the factor.
    """
    factor = math.isqrt(logits.shape[-1] // 9)
    weights = jax.nn.softmax(logits.reshape(*flow.shape[:2], 9, factor**2), 2)
    return depth_to_space(mix_neighbours(factor * flow, weights), factor)
