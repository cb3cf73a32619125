"""Swin's shifted windows (Liu et al., ICCV 2021), with a fixed number of windows to a map."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from jaxflow.arrays import Size

_MASKED = -100.0  # the original's; a very high score still gets through


@dataclasses.dataclass(frozen=True)
class Windows:
    """A map of `size` cut into splits × splits windows. Shifted ones start half a window in, and wrap around."""

    size: Size
    splits: int
    shifted: bool = False

    @property
    def window(self) -> Size:
        return self.size[0] // self.splits, self.size[1] // self.splits

    @property
    def shift(self) -> Size:
        return (self.window[0] // 2, self.window[1] // 2) if self.shifted else (0, 0)

    def split(self, x: Shaped[Array, "*n h w c"]) -> Shaped[Array, "*n windows cells c"]:
        (*batch, _, _, c), (rows, columns), (down, across) = x.shape, self.window, self.shift
        x = jnp.roll(x, (-down, -across), (-3, -2)).reshape(*batch, self.splits, rows, self.splits, columns * c)
        return x.swapaxes(-3, -2).reshape(*batch, self.splits**2, rows * columns, c)

    def merge(self, x: Shaped[Array, "*n windows cells c"]) -> Shaped[Array, "*n h w c"]:
        """The inverse of `split`."""
        *batch, _, _, c = x.shape
        x = x.reshape(*batch, self.splits, self.splits, self.window[0], -1).swapaxes(-3, -2)
        return jnp.roll(x.reshape(*batch, *self.size, c), self.shift, (-3, -2))

    def bias(self) -> Float[Array, "windows cells cells"] | None:
        """For the attention scores: it keeps apart the cells that share a window only because it wraps around."""
        if not self.shifted:
            return None
        rows, columns = jnp.indices(self.size)
        region = self.split((2 * (rows < self.shift[0]) + (columns < self.shift[1]))[..., None])
        return jnp.where(region == region.swapaxes(1, 2), 0.0, _MASKED)
