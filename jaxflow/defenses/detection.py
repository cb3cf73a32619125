"""How both defenses find a patch: blocks in which the image's derivatives are large on average.

G is the magnitude of the derivatives, Ḡ is G scaled to [0, 1] per image, and F is Ḡ inside flagged blocks.
"""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from jaxflow import defaults
from jaxflow.arrays import Field, Image, Scalar
from jaxflow.defenses import bpda
from jaxflow.errors import InputError, check_choice
from jaxflow.ops.derivatives import derivative_magnitude

type Level = float | Scalar  # may be traced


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


def block_scores(
    image: Image,
    *,
    order: int,
    block_size: int = defaults.BLOCK_SIZE,
    overlap: int = defaults.OVERLAP,
    threshold: Level = defaults.THRESHOLD,
) -> Float[Array, "rows columns"]:
    """Each block's mean of Ḡ over the threshold, so that it is flagged above 1."""
    field = normalise(derivative_magnitude(image, order))
    return _block_means(field, block_size, overlap) / jnp.maximum(threshold, 1e-3)


def block_votes(field: Field, block_size: int, overlap: int, threshold: Level) -> Field:
    """For each pixel, how many of the blocks that hold it have a mean above the threshold."""
    voting = (_block_means(field, block_size, overlap) > threshold).astype(field.dtype)
    (vertical, rows), (horizontal, columns) = _blocks(field, block_size, overlap)
    votes = jnp.einsum("iy,ij,jx->yx", rows, voting, columns, precision=jax.lax.Precision.HIGHEST)
    return votes[vertical[0] :, horizontal[0] :][: field.shape[0], : field.shape[1]]


def _block_means(field: Field, block_size: int, overlap: int) -> Float[Array, "rows columns"]:
    (vertical, rows), (horizontal, columns) = _blocks(field, block_size, overlap)
    padded = jnp.pad(field, (vertical, horizontal), mode="reflect")
    return jnp.einsum("iy,yx,jx->ij", rows, padded, columns, precision=jax.lax.Precision.HIGHEST) / block_size**2


def _blocks(field: Field, block_size: int, overlap: int) -> Iterator[tuple[tuple[int, int], Array]]:
    """For each axis, its mirror padding, and which padded pixels each block holds."""
    if not 0 <= overlap < block_size <= 1024:
        raise InputError(f"overlap ({overlap}) must be from 0 to below block_size ({block_size}), and that up to 1024.")
    stride = block_size - overlap
    for length in field.shape:
        rest = length % stride
        extra = overlap - rest if rest <= overlap else block_size - rest
        offsets = jnp.arange(length + extra)[None] - jnp.arange(0, length + extra - overlap, stride)[:, None]
        yield (extra // 2, extra - extra // 2), ((offsets >= 0) & (offsets < block_size)).astype(field.dtype)
