"""How both defenses find a patch: blocks in which the image's derivatives are large on average.

G is the magnitude of the derivatives, Ḡ is G scaled to [0, 1] per image, and F is Ḡ inside flagged blocks.
"""

from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Shaped

from jaxflow.arrays import Field, Scalar
from jaxflow.defenses import bpda
from jaxflow.errors import InputError, check_choice
from jaxflow.ops.derivatives import derivative_magnitude

Level: TypeAlias = float | Scalar  # may be traced


def detect(
    image: Shaped[Array, "..."],
    order: int,
    *,
    block_size: int,
    overlap: int,
    threshold: Level,
    filter_gradient: str = "votes",
) -> Field:
    """F, from the derivatives of the given order."""
    if image.ndim != 3 or image.shape[-1] != 3 or not jnp.issubdtype(image.dtype, jnp.floating):
        raise InputError(
            f"A defense takes one float image [H, W, 3] in [0, 1], not {image.dtype}{list(image.shape)}.\n"
            "For several, use jax.vmap."
        )
    check_choice("filter_gradient", filter_gradient, ("votes", "identity"))
    field = normalise(derivative_magnitude(image, order))
    votes = block_votes(jax.lax.stop_gradient(field), block_size, overlap, threshold)
    return bpda.block_filter(field, votes, votes if filter_gradient == "votes" else jnp.ones_like(votes))


def normalise(field: Field) -> Field:
    """Ḡ. The extremes are differentiated too: a patch that holds the maximum steers the whole mask."""
    low = field.min()
    span = field.max() - low
    return (field - low) / jnp.where(span > 0, span, 1)  # a flat image has nothing to flag


def block_votes(field: Field, block_size: int, overlap: int, threshold: Level) -> Field:
    """For each pixel, how many of the blocks that hold it have a mean above the threshold."""
    if not 0 <= overlap < block_size <= 1024:
        raise InputError(f"overlap ({overlap}) must be from 0 to below block_size ({block_size}), and that up to 1024.")
    stride = block_size - overlap

    def blocks(length: int) -> tuple[tuple[int, int], Array]:
        """The mirror padding of one axis, and which padded pixels each block holds."""
        rest = length % stride
        extra = overlap - rest if rest <= overlap else block_size - rest
        offsets = jnp.arange(length + extra)[None] - jnp.arange(0, length + extra - overlap, stride)[:, None]
        return (extra // 2, extra - extra // 2), ((offsets >= 0) & (offsets < block_size)).astype(field.dtype)

    (vertical, rows), (horizontal, columns) = map(blocks, field.shape)
    padded = jnp.pad(field, (vertical, horizontal), mode="reflect")
    sums = jnp.einsum("iy,yx,jx->ij", rows, padded, columns, precision=jax.lax.Precision.HIGHEST)
    voting = (sums / block_size**2 > threshold).astype(field.dtype)
    votes = jnp.einsum("iy,ij,jx->yx", rows, voting, columns, precision=jax.lax.Precision.HIGHEST)
    return votes[vertical[0] :, horizontal[0] :][: field.shape[0], : field.shape[1]]
