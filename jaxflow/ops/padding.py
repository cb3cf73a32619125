"""Growing images to the size that a network needs, and cutting the result back."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Shaped

from jaxflow.arrays import Size

type Margins = tuple[tuple[int, int], tuple[int, int]]  # (top, bottom), (left, right)


def margins_to_multiple(size: Size, multiple: int, minimum: int = 0, *, centred: bool = True) -> Margins:
    """Margins that reach the next multiple: split between both sides, or all below and to the right."""

    def split(length: int) -> tuple[int, int]:
        missing = max(-length % multiple, minimum - length)
        before = missing // 2 if centred else 0
        return before, missing - before

    return split(size[0]), split(size[1])


def pad(x: Shaped[Array, "*n h w c"], margins: Margins, **how: Any) -> Shaped[Array, "*n rows columns c"]:
    """`jnp.pad` on the two image axes."""
    return jnp.pad(x, [(0, 0)] * (x.ndim - 3) + [*margins, (0, 0)], **how)


def crop(x: Shaped[Array, "*n rows columns c"], margins: Margins) -> Shaped[Array, "*n h w c"]:
    (top, bottom), (left, right) = margins
    return x[..., top : x.shape[-3] - bottom, left : x.shape[-2] - right, :]
