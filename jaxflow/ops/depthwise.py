"""The convolution of each channel with a kernel of its own."""

import itertools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxflow.ops.convolution import conv
from jaxflow.ops.padding import pad


def depthwise_conv(x: Float[Array, "h w c"], kernel: Float[Array, "k k 1 c"]) -> Float[Array, "h w c"]:
    """`conv` with one group for each channel, and a kernel whose side is odd."""
    (h, w, c), side = x.shape, len(kernel)
    if jax.default_backend() != "cpu":
        return conv(x, kernel, groups=c)
    # On a CPU, XLA's grouped convolution takes about a hundred times as long as this sum of shifted maps.
    rim, taps = (side // 2, side // 2), kernel.astype(jnp.float32)
    padded = pad(x.astype(jnp.float32), (rim, rim))
    terms = [padded[i : i + h, j : j + w] * taps[i, j, None] for i, j in itertools.product(range(side), repeat=2)]
    return sum(terms[1:], terms[0]).astype(kernel.dtype)
