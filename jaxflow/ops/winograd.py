"""Convolution with fewer products, by Winograd's minimal filtering (Lavin and Gray, CVPR 2016).

Four neighbouring rows of output from k rows of kernel take k + 3 products, not 4 k: y = A [(G w) ⊙ (B x)], where
G evaluates a polynomial at k + 3 points, and B and A are the transposes of interpolating and of evaluating there.
Along a row it stays an ordinary convolution, since a CPU would spend more on a second transform than it saves.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxflow.ops.padding import Margins, pad

_TILE = 4  # rows
_POINTS = (0, 1, -1, 1 / 2, -1 / 2, 2, -2, 3 / 4, -3 / 4)  # with these, float32 is right to 5e-6
_TRANSFORM_COST = 240  # the products that take as long as moving one value through a transform
_LEAST_PIXELS = 6000  # on smaller maps, transforming the kernel and compiling take the gain


def pays_off(pixels: int, kernel: Float[Array, "kh kw c out"]) -> bool:
    kh, kw, inputs, outputs = kernel.shape
    saved = inputs * outputs * kw * (kh - (kh + _TILE - 1) / _TILE)
    precise = kernel.dtype == jnp.float32 and kh + _TILE - 2 <= len(_POINTS)
    return precise and kw > 1 and pixels >= _LEAST_PIXELS and saved > _TRANSFORM_COST * (inputs + outputs)


def winograd(
    x: Float[Array, "*n h w c"], kernel: Float[Array, "kh kw c out"], margins: Margins, plain: Callable[..., Array]
) -> Float[Array, "*n rows columns out"]:
    """`plain(x, kernel, margins)`, from calls of it with one row of kernel."""
    (top, bottom), (of_rows, of_kernel, to_outputs) = margins[0], _transforms(len(kernel))
    height = x.shape[-3] + top + bottom - len(kernel) + 1
    x = pad(x, ((top, bottom + -height % _TILE), (0, 0)))
    span = x.shape[-3] - len(of_rows) + 1
    rows = [jax.lax.slice_in_dim(x, i, i + span, _TILE, -3) for i in range(len(of_rows))]

    products = []
    for factors, weights in zip(of_rows, jnp.tensordot(of_kernel, kernel, 1), strict=True):
        first, *others = (factor * row for factor, row in zip(factors, rows, strict=True) if factor)
        products.append(plain(sum(others, first), weights[None], ((0, 0), margins[1])))
    # As a matrix product: XLA would repeat a sum of terms within every later operation that reads it.
    tiles = jnp.moveaxis(jnp.tensordot(to_outputs, jnp.stack(products), 1), 0, -3)
    return jax.lax.collapse(tiles, -4, -2)[..., :height, :, :]


@functools.cache
def _transforms(taps: int) -> list[np.ndarray]:
    """B, G and A. The last point is infinity."""
    count = taps + _TILE - 1

    def evaluation(coefficients: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[: count - 1], coefficients, increasing=True), np.eye(coefficients)[-1]])

    interpolation = np.linalg.inv(evaluation(count)).round(12)  # so that its zeros are zeros
    return [matrix.astype(np.float32) for matrix in (interpolation.T, evaluation(taps), evaluation(_TILE).T)]
