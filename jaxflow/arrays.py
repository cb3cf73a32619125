"""The array types that cross between packages."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from jaxtyping import Array, Bool, Float, Shaped

Size: TypeAlias = tuple[int, int]  # (rows, columns)
Scalar: TypeAlias = Float[Array, ""]
Image: TypeAlias = Float[Array, "h w 3"]
Frames: TypeAlias = Float[Array, "t h w 3"]
Flow: TypeAlias = Float[Array, "h w 2"]
Field: TypeAlias = Float[Array, "h w"]
Features: TypeAlias = Float[Array, "t cells_down cells_across channels"]
Mask: TypeAlias = Bool[Array, "h w"]
Patch: TypeAlias = Float[Array | np.ndarray, "_rows _columns 4"]  # RGBA; the colour is not premultiplied
Overlay: TypeAlias = Float[Array, "h w 4"]  # a patch in its pose, on a transparent sheet of the frame's size

FlowFunction: TypeAlias = Callable[[Frames], Flow]


def size_of(x: Shaped[Array | np.ndarray, "*n h w c"]) -> Size:
    return x.shape[-3], x.shape[-2]
