"""RAFT's residual encoders, which SEA-RAFT and GMFlow use at other sizes."""

import itertools
from collections.abc import Callable, Sequence
from typing import Literal

import jax
from flax import nnx
from jaxtyping import Array, Float

from jaxflow.networks.layers import BatchNorm, Conv, instance_norm
from jaxflow.weights.fill import KeyLayout

type Norm = Literal["instance", "batch", "none"]


def encoder_keys(depths: Sequence[int] = (2, 2, 2)) -> KeyLayout:
    """RAFT's names for the layers of an encoder with this many blocks in each stage."""
    blocks = [f"layer{stage}.{block}." for stage, depth in enumerate(depths, 1) for block in range(depth)]
    return (
        (r"stem\.(conv|norm)\.", r"\g<1>1."),
        (r"\.head\.", ".conv2."),
        *((rf"blocks\.{index}\.", name) for index, name in enumerate(blocks)),
        *((rf"branch\.{index}\.(conv|norm)\.", rf"\g<1>{index + 1}.") for index in range(3)),
        (r"shortcut\.conv\.", "downsample.0."),
        (r"shortcut\.norm\.", "downsample.1."),
    )


class NormedConv(nnx.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, norm: Norm, bias: bool = True) -> None:
        self.conv = Conv(inputs, outputs, kernel, stride=stride, bias=bias)
        self.norm: Callable[[Array], Array] | None = (
            BatchNorm(outputs) if norm == "batch" else instance_norm if norm == "instance" else None
        )

    def __call__(self, x: Float[Array, "*n h w c"]) -> Float[Array, "*n rows columns out"]:
        x = self.conv(x)
        return x if self.norm is None else self.norm(x)


class ResidualBlock(nnx.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, norm: Norm, bottleneck: bool, bias: bool) -> None:
        narrow = outputs // 4
        layers = (
            [(inputs, narrow, 1, 1), (narrow, narrow, 3, stride), (narrow, outputs, 1, 1)]
            if bottleneck
            else [(inputs, outputs, 3, stride), (outputs, outputs, 3, 1)]
        )
        self.branch = nnx.List([NormedConv(*layer, norm, bias) for layer in layers])
        self.shortcut = NormedConv(inputs, outputs, 1, stride, norm) if stride > 1 or inputs != outputs else None

    def __call__(self, x: Float[Array, "*n h w c"]) -> Float[Array, "*n rows columns out"]:
        y = x
        for layer in self.branch:
            y = jax.nn.relu(layer(y))
        return jax.nn.relu(y + (x if self.shortcut is None else self.shortcut(x)))


class Encoder(nnx.Module):
    """A stem of stride 2, stages of residual blocks, and a 1×1 head. By default it reduces frames to 1/8."""

    def __init__(
        self,
        widths: Sequence[int],
        outputs: int,
        norm: Norm,
        *,
        inputs: int = 3,
        depths: Sequence[int] = (2, 2, 2),
        strides: Sequence[int] = (1, 2, 2),
        bottleneck: bool = False,
        bias: bool = True,
    ) -> None:
        """`bias` is that of the stem and of the residual branches. The shortcuts and the head always have one."""
        self.stem = NormedConv(inputs, widths[0], 7, 2, norm, bias)
        stages = zip(itertools.pairwise([widths[0], *widths]), depths, strides, strict=True)
        self.blocks = nnx.List(
            [
                ResidualBlock(*block, norm, bottleneck, bias)
                for (previous, width), depth, stride in stages
                for block in [(previous, width, stride), *[(width, width, 1)] * (depth - 1)]
            ]
        )
        self.head = Conv(widths[-1], outputs, 1)

    def __call__(self, frames: Float[Array, "*n h w inputs"]) -> Float[Array, "*n rows columns c"]:
        x = jax.nn.relu(self.stem(frames))
        for block in self.blocks:
            x = block(x)
        return self.head(x)
