"""The layers that hold weights.

A new layer holds only shapes; `jaxflow.weights.fill` gives it values. A layer computes in the dtype of its
weights, and normalisation statistics are always float32.
"""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxflow.ops.convolution import conv, conv_transpose
from jaxflow.weights.fill import unfilled

_EPSILON = 1e-5  # PyTorch's


def add_bias(x: Float[Array, "*n c"], bias: nnx.Param | None) -> Float[Array, "*n c"]:
    return x if bias is None else x + jnp.broadcast_to(bias[...], x.shape)


class Conv(nnx.Module):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int | tuple[int, int] = 3,
        *,
        stride: int = 1,
        dilation: int = 1,
        padding: int | None = None,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        window = (kernel, kernel) if isinstance(kernel, int) else kernel
        self.weight = unfilled(outputs, inputs // groups, *window, axes=(2, 3, 1, 0))
        self.bias = unfilled(outputs) if bias else None
        self.stride, self.dilation, self.padding, self.groups = stride, dilation, padding, groups

    def __call__(self, x: Float[Array, "*n h w c"]) -> Float[Array, "*n rows columns out"]:
        y = conv(
            x,
            self.weight[...],
            stride=self.stride,
            dilation=self.dilation,
            padding=self.padding,
            groups=self.groups,
        )
        return add_bias(y, self.bias)


class ConvTranspose(nnx.Module):
    """4×4, stride 2: doubles the size."""

    def __init__(self, inputs: int, outputs: int, *, bias: bool = True) -> None:
        self.weight = unfilled(inputs, outputs, 4, 4, axes=(2, 3, 0, 1))
        self.bias = unfilled(outputs) if bias else None

    def __call__(self, x: Float[Array, "*n h w c"]) -> Float[Array, "*n 2*h 2*w out"]:
        return add_bias(conv_transpose(x, self.weight[...]), self.bias)


class Linear(nnx.Module):
    def __init__(self, inputs: int, outputs: int, *, bias: bool = True) -> None:
        self.weight = unfilled(outputs, inputs, axes=(1, 0))
        self.bias = unfilled(outputs) if bias else None

    def __call__(self, x: Float[Array, "*n c"]) -> Float[Array, "*n out"]:
        return add_bias(x.astype(self.weight.dtype) @ self.weight[...], self.bias)


class LayerNorm(nnx.Module):
    def __init__(self, channels: int, epsilon: float = _EPSILON) -> None:
        self.weight, self.bias, self.epsilon = unfilled(channels), unfilled(channels), epsilon

    def __call__(self, x: Float[Array, "*n c"]) -> Float[Array, "*n c"]:
        return add_bias(_standardise(x, -1, self.epsilon) * jnp.broadcast_to(self.weight[...], x.shape), self.bias)


class BatchNorm(nnx.Module):
    """In inference mode: the stored statistics, which get no gradient, so that fine-tuning leaves them alone."""

    def __init__(self, channels: int) -> None:
        self.weight, self.bias, self.running_mean, self.running_var = (
            unfilled(channels, keep_float32=True) for _ in range(4)
        )

    def __call__(self, x: Float[Array, "*n c"]) -> Float[Array, "*n c"]:
        mean, variance = jax.lax.stop_gradient((self.running_mean[...], self.running_var[...]))
        scale = self.weight[...] * jax.lax.rsqrt(variance + _EPSILON)
        shift = self.bias[...] - mean * scale
        return (x * jnp.broadcast_to(scale, x.shape) + jnp.broadcast_to(shift, x.shape)).astype(x.dtype)


def instance_norm(x: Float[Array, "*n h w c"]) -> Float[Array, "*n h w c"]:
    return _standardise(x, (-3, -2), _EPSILON)


def _standardise(x: Array, axes: int | tuple[int, ...], epsilon: float) -> Array:
    centred = x - jnp.mean(x, axes, jnp.float32, keepdims=True)
    return (centred * jax.lax.rsqrt(jnp.mean(centred**2, axes, keepdims=True) + epsilon)).astype(x.dtype)


def activate(x: Float[Array, "*n"], slope: float = 0.1) -> Float[Array, "*n"]:
    """The leaky ReLU, by default with FlowNet's slope."""
    return jax.nn.leaky_relu(x, slope)


def gelu(x: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """The exact one, as in PyTorch."""
    return jax.nn.gelu(x, approximate=False)


def conv_chain(*widths: int, kernel: int = 3, stride: int = 1) -> nnx.List:
    """Convolutions from each width to the next. The kernel and the stride are the first one's; the rest are 3×3."""
    first, *rest = itertools.pairwise(widths)
    return nnx.List([Conv(*first, kernel, stride=stride), *(Conv(*pair) for pair in rest)])


def run_convs(
    convs: Sequence[Conv], x: Float[Array, "*n h w c"], slope: float = 0.1
) -> Float[Array, "*n rows columns out"]:
    """Each convolution in turn, each followed by a leaky ReLU."""
    for layer in convs:
        x = activate(layer(x), slope)
    return x


def encode(encoder: nnx.Dict, x: Float[Array, "*n h w c"], slope: float = 0.1) -> list[Float[Array, "*n _h _w _c"]]:
    """The features of each level, from an encoder that holds a chain of convolutions under each level's number."""
    features = []
    for level in sorted(encoder):
        x = run_convs(encoder[level], x, slope)
        features.append(x)
    return features


def join(*parts: Float[Array, "*n _channels"]) -> Float[Array, "*n channels"]:
    """Concatenate channels in the narrowest dtype, so that a float32 flow does not widen the features."""
    dtype = min((part.dtype for part in parts), key=lambda dtype: dtype.itemsize)
    return jnp.concatenate([part.astype(dtype) for part in parts], -1)
