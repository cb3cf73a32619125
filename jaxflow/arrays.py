"""The array types that cross between packages."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Array, Bool, Float, Shaped

type Size = tuple[int, int]  # (rows, columns)
type Scalar = Float[Array, ""]
type Image = Float[Array, "h w 3"]
type Frames = Float[Array, "t h w 3"]
type Flow = Float[Array, "h w 2"]
type Field = Float[Array, "h w"]
type Features = Float[Array, "t cells_down cells_across channels"]
type Mask = Bool[Array, "h w"]
type Patch = Float[Array | np.ndarray, "_rows _columns 4"]  # RGBA; the colour is not premultiplied
type Overlay = Float[Array, "h w 4"]  # a patch in its pose, on a transparent sheet of the frame's size

type FlowFunction = Callable[[Frames], Flow]


def size_of(x: Shaped[Array | np.ndarray, "*n h w c"]) -> Size:
    return x.shape[-3], x.shape[-2]
