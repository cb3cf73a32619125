"""RAFT's all-pairs cost pyramid, and the lookup of a window in it."""

import functools
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxflow.ops.blocks import halve

Pyramid: TypeAlias = tuple[Float[Array, "cells _rows _columns"], ...]  # per level, a map for every cell


def cost_pyramid(first: Float[Array, "h w c"], second: Float[Array, "h w c"], levels: int) -> Pyramid:
    """Dot products of every cell of `first` with `second`, and with its repeated 2×2 means.

    Pooling the features equals pooling the volume, and is far smaller.
    """
    cells = first.reshape(-1, first.shape[-1])
    pyramid = []
    for _ in range(levels):
        pyramid.append(jnp.einsum("pc,yxc->pyx", cells, second))
        second = halve(second)
    return tuple(pyramid)


def lookup(pyramid: Pyramid, target: Float[Array, "h w 2"], radius: int) -> tuple[Pyramid, Float[Array, "h w costs"]]:
    """Bilinear windows of side n = 2 · radius + 1 around each cell's target, with zeros off the map.

    Channel (l · n + i) · n + j is level l at (x / 2^l + i − radius, y / 2^l + j − radius).

    Hand the returned pyramid to the next lookup. Its values are unchanged, but the backward pass then adds
    every window's gradient into one buffer, where it would otherwise fill and sum a volume per iteration.
    """
    points = target.reshape(-1, 2)
    passed, costs = [], []
    for level, maps in enumerate(pyramid):
        corner = points / 2**level - radius
        whole = jnp.floor(corner)
        maps, window = _windows(maps, whole.astype(jnp.int32), 2 * radius + 2)
        # All points of a window share one fractional part, so one blend serves them all.
        fx, fy = (corner - whole).astype(window.dtype).T[:, :, None, None]
        window = window[:, :-1] * (1 - fx) + window[:, 1:] * fx
        window = window[:, :, :-1] * (1 - fy) + window[:, :, 1:] * fy
        passed.append(maps)
        costs.append(window.reshape(*target.shape[:2], -1))
    return tuple(passed), jnp.concatenate(costs, -1)


def _window_index(shape: tuple[int, ...], corner: Array, side: int) -> tuple[tuple[Array, ...], Array]:
    """Indices [cell, x, y] of the windows, held inside the maps, and which of them truly lie there."""
    cells, rows, columns = shape
    steps = jnp.arange(side)
    x = corner[:, 0, None, None] + steps[None, :, None]
    y = corner[:, 1, None, None] + steps[None, None, :]
    inside = (x >= 0) & (x < columns) & (y >= 0) & (y < rows)
    return (jnp.arange(cells)[:, None, None], jnp.clip(y, 0, rows - 1), jnp.clip(x, 0, columns - 1)), inside


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _windows(maps: Array, corner: Array, side: int) -> tuple[Array, Array]:
    index, inside = _window_index(maps.shape, corner, side)
    return maps, jnp.where(inside, maps.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False), 0)


def _windows_forward(maps: Array, corner: Array, side: int) -> tuple[tuple[Array, Array], Array]:
    return _windows(maps, corner, side), corner


def _windows_backward(side: int, corner: Array, cotangents: tuple[Array, Array]) -> tuple[Array, None]:
    total, windows = cotangents
    index, inside = _window_index(total.shape, corner, side)
    update = jnp.where(inside, windows, 0)
    return total.at[index].add(update, mode="promise_in_bounds", wrap_negative_indices=False), None


_windows.defvjp(_windows_forward, _windows_backward)
