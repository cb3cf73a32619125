"""RAFT's all-pairs cost pyramid, and the lookup of a window in it."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxflow.arrays import Size, size_of
from jaxflow.ops.blocks import halve


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Pyramid:
    # Per level, each cell's map laid out column by column, between two runs of `side` zeros. A window's
    # column is then one slice, even where it hangs off the map.
    maps: tuple[Array, ...]
    sizes: tuple[Size, ...] = dataclasses.field(metadata={"static": True})
    radius: int = dataclasses.field(metadata={"static": True})

    def finest(self) -> Float[Array, "cells rows columns"]:
        side, (rows, columns) = 2 * self.radius + 2, self.sizes[0]
        return self.maps[0][:, side:-side].reshape(-1, columns, rows).swapaxes(1, 2)


def cost_pyramid(first: Float[Array, "h w c"], second: Float[Array, "h w c"], levels: int, radius: int) -> Pyramid:
    """Dot products of every cell of `first` with `second`, and with its repeated 2×2 means.

    Pooling the features equals pooling the volume, and is far smaller.
    """
    channels, side = first.shape[-1], 2 * radius + 2
    maps, sizes = [], []
    for _ in range(levels):
        columns = jnp.pad(second.swapaxes(0, 1).reshape(-1, channels), ((side, side), (0, 0)))
        maps.append(first.reshape(-1, channels) @ columns.T)
        sizes.append(size_of(second))
        second = halve(second)
    return Pyramid(tuple(maps), tuple(sizes), radius)


def lookup(pyramid: Pyramid, target: Float[Array, "h w 2"]) -> tuple[Pyramid, Float[Array, "h w costs"]]:
    """Bilinear windows of side n = 2 · radius + 1 around each cell's target, with zeros off the map.

    Channel (l · n + i) · n + j is level l at (x / 2^l + i − radius, y / 2^l + j − radius).

    Hand the returned pyramid to the next lookup. Its values are unchanged, but the backward pass then adds
    every window's gradient into one buffer, where it would otherwise fill and sum a volume per iteration.
    """
    side = 2 * pyramid.radius + 2
    passed, costs = [], []
    for level, (maps, (rows, columns)) in enumerate(zip(pyramid.maps, pyramid.sizes, strict=True)):
        corner = target.reshape(-1, 2) / 2**level - pyramid.radius
        whole = jnp.floor(corner)
        x, y = whole.astype(jnp.int32).T[:, :, None] + jnp.arange(side)[None, None]
        starts = side + jnp.clip(x, 0, columns - 1) * rows + jnp.clip(y[:, :1], -side, rows)
        maps, window = _slices(maps, starts, side)
        # All points of a window share one fractional part, so one blend per axis serves them all.
        fx, fy = (corner - whole).T[:, :, None]
        left, right = _blend_weights(x, fx, columns, window.dtype)
        window = window[:, :-1] * left[:, :, None] + window[:, 1:] * right[:, :, None]
        above, below = _blend_weights(y, fy, rows, window.dtype)
        window = window[:, :, :-1] * above[:, None] + window[:, :, 1:] * below[:, None]
        passed.append(maps)
        costs.append(window.reshape(*target.shape[:2], -1))
    return dataclasses.replace(pyramid, maps=tuple(passed)), jnp.concatenate(costs, -1)


def _blend_weights(index: Array, fraction: Array, length: int, dtype: np.dtype) -> tuple[Array, Array]:
    """The weights of each point's two neighbours along an axis; 0 for a neighbour off the map."""
    inside = (index >= 0) & (index < length)
    return (inside[:, :-1] * (1 - fraction)).astype(dtype), (inside[:, 1:] * fraction).astype(dtype)


_GATHER = jax.lax.GatherDimensionNumbers((2,), (), (1,), operand_batching_dims=(0,), start_indices_batching_dims=(0,))
_SCATTER = jax.lax.ScatterDimensionNumbers(*_GATHER)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _slices(maps: Array, starts: Array, length: int) -> tuple[Array, Array]:
    """The maps as they are, and maps[cell, start : start + length] for each of a cell's starts."""
    return maps, jax.lax.gather(maps, starts[..., None], _GATHER, (1, length), mode="promise_in_bounds")


def _slices_backward(_: int, starts: Array, cotangents: tuple[Array, Array]) -> tuple[Array, None]:
    total, slices = cotangents
    return jax.lax.scatter_add(total, starts[..., None], slices, _SCATTER, mode="promise_in_bounds"), None


_slices.defvjp(lambda maps, starts, length: (_slices(maps, starts, length), starts), _slices_backward)
