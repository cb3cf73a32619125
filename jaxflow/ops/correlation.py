"""The local cost volume: each pixel's features against its neighbourhood in the other frame."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxflow.arrays import size_of
from jaxflow.ops.blocks import depth_to_space, space_to_depth
from jaxflow.ops.padding import crop, margins_to_multiple, pad


def cost_volume(
    first: Float[Array, "h w c"], second: Float[Array, "h w c"], radius: int, stride: int = 1
) -> Float[Array, "h w shifts"]:
    """Channel means of first[y, x] · second[y + dy, x + dx], with zeros off the map.

    Channel (2 · radius + 1) · i + j holds dy = stride · (i − radius) and dx = stride · (j − radius).
    """
    if stride == 1:
        return _tiled_costs(first, second, radius)
    # Shifts that are multiples of the stride never leave one of the stride² interleaved sub-grids.
    margins = margins_to_multiple(size_of(first), stride, centred=False)
    first, second = (space_to_depth(pad(x, margins), stride) for x in (first, second))
    rows, columns, _ = first.shape
    grids = (x.reshape(rows, columns, stride**2, -1) for x in (first, second))
    costs = jax.vmap(lambda a, b: _tiled_costs(a, b, radius), 2, 2)(*grids)
    return crop(depth_to_space(costs.reshape(rows, columns, -1), stride), margins)


def _tiled_costs(first: Array, second: Array, radius: int) -> Array:
    """All pairs between each tile and its surroundings, as one matrix product; then the band of them.

    That is about four times the arithmetic of shifted products, but on the matrix units.
    """
    h, w, channels = first.shape
    down, across = (max(length // (2 * radius), 1) for length in (h, w))
    tile_h, tile_w = -(-h // down), -(-w // across)

    def tiles(x: Array, halo: int) -> Array:
        x = _split_rows(x, down, tile_h, halo)
        x = jax.vmap(jax.vmap(lambda row: _split_rows(row, across, tile_w, halo)), 0, 0)(x)
        return x.swapaxes(1, 2).reshape(down, across, -1, channels)

    pairs = jnp.einsum("ijpc,ijqc->ijpq", tiles(first / channels, 0), tiles(second, radius))
    costs = _band(pairs.reshape(down, across, -1), tile_h, tile_w, radius)
    return costs.swapaxes(1, 2).reshape(down * tile_h, across * tile_w, -1)[:h, :w]


def _split_rows(x: Array, count: int, length: int, halo: int) -> Array:
    """Cut the first axis into `count` pieces of `length`, each with `halo` more on both sides."""
    total = length + 2 * halo if count == 1 else (count + bool(halo)) * length
    x = jnp.pad(x, [(halo, total - halo - len(x))] + [(0, 0)] * (x.ndim - 1))
    if count == 1:
        return x[None]
    pieces = x.reshape(-1, length, *x.shape[1:])
    return jnp.concatenate([pieces[:-1], pieces[1:, : 2 * halo]], 1) if halo else pieces


def _band(pairs: Array, h: int, w: int, radius: int) -> Array:
    """out[y, x, i, j] = pairs[y, x, y + i, x + j], by reading the flat array with longer strides."""
    side, wide = 2 * radius + 1, w + 2 * radius
    area = (h + 2 * radius) * wide
    batch = pairs.shape[:-1]
    rows = jnp.pad(pairs, [(0, 0)] * len(batch) + [(0, h * wide)]).reshape(*batch, h, w * area + wide)
    pixels = rows[..., : w * (area + 1)].reshape(*batch, h, w, area + 1)
    return pixels[..., : side * wide].reshape(*batch, h, w, side, wide)[..., :side].reshape(*batch, h, w, -1)
