"""Convolutions with PyTorch's arithmetic. Kernels are [rows, columns, in, out].

`conv` picks among formulations that are equal in real arithmetic, so a network is written once and the
choice can follow the shapes and the hardware.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxflow.ops.blocks import depth_to_space, space_to_depth
from jaxflow.ops.padding import Margins, crop, pad
from jaxflow.ops.winograd import pays_off, winograd

_STEM_CHANNELS = 16  # fewer inputs than this leave an accelerator's matrix units idle
_FULL_WIDTH, _CHANNEL_MULTIPLE = 128, 8  # the outputs that fill those units, and the inputs that they take at once
_SMALL_MAP, _LARGE_MAP = 512, 96 * 320  # pixels
_WIDE_WINDOW = 7  # columns; folding a narrower kernel fills it mostly with zeros


def conv(
    x: Float[Array, "*n h w c"],
    kernel: Float[Array, "kh kw c_group out"],
    *,
    stride: int = 1,
    dilation: int = 1,
    padding: int | None = None,
    groups: int = 1,
) -> Float[Array, "*n rows columns out"]:
    """Convolve in the kernel's dtype. By default *both* sides get dilation · (k − 1) // 2 zeros."""
    x = x.astype(kernel.dtype)
    rows, columns = (dilation * (k - 1) // 2 if padding is None else padding for k in kernel.shape[:2])
    margins = ((rows, rows), (columns, columns))
    if dilation == groups == 1:
        if kernel.shape[:2] == (1, 1):
            return pad(x, margins)[..., ::stride, ::stride, :] @ kernel[0, 0]
        # A CPU differentiates a strided convolution by filling in zeros, at stride² times the work.
        if stride > 1 and (x.shape[-1] < _STEM_CHANNELS or jax.default_backend() == "cpu"):
            return _strided_on_blocks(x, kernel, margins, stride)
        if stride == 1:
            return _dense(x, kernel, margins)
    return _plain(x, kernel, margins, stride, dilation, groups)


def conv_transpose(x: Float[Array, "*n h w c"], kernel: Float[Array, "4 4 c out"]) -> Float[Array, "*n 2*h 2*w out"]:
    """The 4×4 transposed convolution that doubles the size: per axis, out[2i + j − 1] += x[i] · kernel[j].

    Each output reads 2×2 inputs, so this is a 2×2 convolution to four output phases.
    """
    inputs, outputs = kernel.shape[2:]
    phases = kernel.reshape(2, 2, 2, 2, inputs, outputs)[::-1, :, ::-1].transpose(0, 2, 4, 1, 3, 5)
    rim = ((1, 1), (1, 1))
    # Padded here: an output larger than its input sends a CPU's weight gradient down a far slower path.
    blocks = conv(pad(x, rim), phases.reshape(2, 2, inputs, 4 * outputs), padding=0)
    return crop(depth_to_space(blocks, 2), rim)


def _plain(x: Array, kernel: Array, margins: Margins, stride: int = 1, dilation: int = 1, groups: int = 1) -> Array:
    y = jax.lax.conv_general_dilated(
        x.reshape(-1, *x.shape[-3:]),
        kernel,
        (stride, stride),
        margins,
        rhs_dilation=(dilation, dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
    )
    return y.reshape(*x.shape[:-3], *y.shape[1:])


def _dense(x: Array, kernel: Array, margins: Margins) -> Array:
    """Without stride, dilation or groups."""
    (_, kw, inputs, outputs), pixels = kernel.shape, x.shape[-3] * x.shape[-2]
    if jax.default_backend() == "cpu":
        return (_as_product if pixels <= min(_SMALL_MAP, inputs, outputs) else _on_cpu)(x, kernel, margins)
    if kw >= _WIDE_WINDOW and pixels >= _LARGE_MAP and outputs < _FULL_WIDTH:
        return _folded(x, kernel, margins, 8 if outputs <= 2 else min(_FULL_WIDTH // outputs, 4))
    spare = [(0, -inputs % _CHANNEL_MULTIPLE)]
    return _plain(
        jnp.pad(x, [(0, 0)] * (x.ndim - 1) + spare), jnp.pad(kernel, [(0, 0), (0, 0), *spare, (0, 0)]), margins
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _on_cpu(x: Array, kernel: Array, margins: Margins) -> Array:
    """The image's gradient is a convolution of its own, for which another formulation may be the quickest.

    Even a plain one gains: within a loop, jax 0.11 runs its own transpose without the library's kernel.
    """
    if kernel.shape[1] >= _WIDE_WINDOW and kernel.shape[-1] <= 2:  # too few outputs to fill a vector register
        return _folded(x, kernel, margins, 8)
    if pays_off(x.shape[-3] * x.shape[-2], kernel):
        return winograd(x, kernel, margins, _plain)
    return _plain(x, kernel, margins)


def _on_cpu_backward(margins: Margins, inputs: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    rows, columns = ((k - 1 - a, k - 1 - b) for k, (a, b) in zip(kernel.shape[:2], margins, strict=True))
    # Either convolution gives the kernel's gradient. The one with fewer input channels has less to copy.
    if x.shape[-1] <= cotangent.shape[-1]:
        of_kernel = _kernel_gradient(x, kernel, margins, cotangent)
    else:
        of_kernel = _flipped(_kernel_gradient(cotangent, _flipped(kernel), (rows, columns), x))
    return _on_cpu(cotangent, _flipped(kernel), (rows, columns)), of_kernel


def _flipped(kernel: Array) -> Array:
    return kernel[::-1, ::-1].swapaxes(2, 3)


@jax.jit(static_argnums=2)
def _kernel_gradient(x: Array, kernel: Array, margins: Margins, cotangent: Array) -> Array:
    """As a matrix product. XLA's own is a convolution with a window as large as the image, which is far slower."""
    return jax.linear_transpose(lambda kernel: _as_product(x, kernel, margins), kernel)(cotangent)[0]


_on_cpu.defvjp(lambda x, kernel, margins: (_on_cpu(x, kernel, margins), (x, kernel)), _on_cpu_backward)


def _as_product(x: Array, kernel: Array, margins: Margins) -> Array:
    """A CPU's backward pass transposes the kernel, which for a wide layer on a small map costs more than the
    convolution. A matrix product reads it as it lies."""
    kh, kw, _, outputs = kernel.shape
    x = pad(x, margins)
    rows, columns = x.shape[-3] - kh + 1, x.shape[-2] - kw + 1
    taps = [x[..., i : i + rows, j : j + columns, :] for i in range(kh) for j in range(kw)]
    return jnp.concatenate(taps, -1) @ kernel.reshape(-1, outputs)


def _folded(x: Array, kernel: Array, margins: Margins, fold: int) -> Array:
    """With `fold` neighbouring columns as one of as many times the channels: more arithmetic, at full width."""
    (kh, kw, inputs, outputs), (left, right), width = kernel.shape, margins[1], x.shape[-2]
    columns, lead = width + left + right - kw + 1, -left % fold
    taps, before = -(-(lead + kw + fold - 1) // fold), -(-left // fold)
    shifted = [jnp.pad(kernel, [(0, 0), (lead + i, taps * fold - lead - i - kw), (0, 0), (0, 0)]) for i in range(fold)]
    kernel = jnp.concatenate(shifted, -1).reshape(kh, taps, fold * inputs, fold * outputs)
    x = pad(x, ((0, 0), (0, -width % fold))).reshape(*x.shape[:-2], -1, fold * inputs)
    y = _plain(x, kernel, (margins[0], (before, -(-columns // fold) + taps - 1 - before - x.shape[-2])))
    return y.reshape(*y.shape[:-2], -1, outputs)[..., :columns, :]


def _strided_on_blocks(x: Array, kernel: Array, margins: Margins, stride: int) -> Array:
    """A strided convolution as an unstrided one over stride × stride blocks."""
    image_margins, kernel_margins, block_margins = [], [], []
    for axis, k, (zeros, _) in zip((-3, -2), kernel.shape[:2], margins, strict=True):
        before = -(-zeros // stride)
        lead = before * stride - zeros  # zero taps that align the kernel with the blocks
        outputs = (x.shape[axis] + 2 * zeros - k) // stride + 1
        length = min(x.shape[axis], (outputs - 1) * stride + k - zeros)  # what any window reads
        x = jax.lax.slice_in_dim(x, 0, length, axis=axis)
        blocks, taps = -(-length // stride), -(-(lead + k) // stride)
        image_margins.append((0, -length % stride))
        kernel_margins.append((lead, -(lead + k) % stride))
        block_margins.append((before, outputs + taps - 1 - blocks - before))
    kernel = jnp.pad(kernel, [*kernel_margins, (0, 0), (0, 0)])
    kernel = space_to_depth(kernel.reshape(*kernel.shape[:2], -1), stride).reshape(
        kernel.shape[0] // stride, kernel.shape[1] // stride, -1, kernel.shape[-1]
    )
    x = space_to_depth(pad(x, (image_margins[0], image_margins[1])), stride)
    return _dense(x, kernel, (block_margins[0], block_margins[1]))
