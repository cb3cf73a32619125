"""Rearrangements between square blocks of pixels and channels."""

import jax.numpy as jnp
from jaxtyping import Array, Float


def space_to_depth(x: Float[Array, "*n h w c"], side: int) -> Float[Array, "*n rows columns depth"]:
    """Move each side × side block into the channels, ordered (row, column, channel)."""
    *batch, h, w, c = x.shape
    blocks = x.reshape(*batch, h // side, side, w // side, side * c)
    return jnp.swapaxes(blocks, -3, -2).reshape(*batch, h // side, w // side, side * side * c)


def depth_to_space(x: Float[Array, "*n rows columns depth"], side: int) -> Float[Array, "*n h w c"]:
    """The inverse of `space_to_depth`."""
    *batch, rows, columns, depth = x.shape
    blocks = x.reshape(*batch, rows, columns, side, depth // side)
    return jnp.swapaxes(blocks, -3, -2).reshape(*batch, rows * side, columns * side, depth // side**2)


def halve(x: Float[Array, "*n h w c"]) -> Float[Array, "*n h//2 w//2 c"]:
    """The mean of each 2×2 block. An odd last row or column is dropped."""
    *batch, h, w, c = x.shape
    blocks = x[..., : h - h % 2, : w - w % 2, :].reshape(*batch, h // 2, 2, w // 2, 2, c)
    rows = blocks[..., 0, :, :, :] + blocks[..., 1, :, :, :]
    return (rows[..., 0, :] + rows[..., 1, :]) / 4
