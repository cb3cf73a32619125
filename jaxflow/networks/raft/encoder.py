"""RAFT's residual encoders, from frames to 1/8 of their size."""

import itertools
from collections.abc import Callable, Sequence
from typing import Literal

import jax
from flax import nnx
from jaxtyping import Array, Float

from jaxflow.networks.layers import BatchNorm, Conv, instance_norm
from jaxflow.weights.fill import KeyLayout

type Norm = Literal["instance", "batch", "none"]

ENCODER_KEYS: KeyLayout = (
    (r"stem\.(conv|norm)\.", r"\g<1>1."),
    (r"net\.head\.", "net.conv2."),
    *((rf"blocks\.{index}\.", f"layer{index // 2 + 1}.{index % 2}.") for index in range(6)),
    *((rf"branch\.{index}\.(conv|norm)\.", rf"\g<1>{index + 1}.") for index in range(3)),
    (r"shortcut\.conv\.", "downsample.0."),
    (r"shortcut\.norm\.", "downsample.1."),
)


class NormedConv(nnx.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, norm: Norm) -> None:
        self.conv = Conv(inputs, outputs, kernel, stride=stride)
        self.norm: Callable[[Array], Array] | None = (
            BatchNorm(outputs) if norm == "batch" else instance_norm if norm == "instance" else None
        )

    def __call__(self, x: Float[Array, "*n h w c"]) -> Float[Array, "*n rows columns out"]:
        x = self.conv(x)
        return x if self.norm is None else self.norm(x)


class ResidualBlock(nnx.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, norm: Norm, bottleneck: bool) -> None:
        narrow = outputs // 4
        layers = (
            [(inputs, narrow, 1, 1), (narrow, narrow, 3, stride), (narrow, outputs, 1, 1)]
            if bottleneck
            else [(inputs, outputs, 3, stride), (outputs, outputs, 3, 1)]
        )
        self.branch = nnx.List([NormedConv(*layer, norm) for layer in layers])
        self.shortcut = NormedConv(inputs, outputs, 1, stride, norm) if stride > 1 else None

    def __call__(self, x: Float[Array, "*n h w c"]) -> Float[Array, "*n rows columns out"]:
        y = x
        for layer in self.branch:
            y = jax.nn.relu(layer(y))
        return jax.nn.relu(y + (x if self.shortcut is None else self.shortcut(x)))


class Encoder(nnx.Module):
    def __init__(self, widths: Sequence[int], outputs: int, norm: Norm, *, bottleneck: bool = False) -> None:
        self.stem = NormedConv(3, widths[0], 7, 2, norm)
        stages = zip(itertools.pairwise([widths[0], *widths]), (1, 2, 2), strict=True)
        self.blocks = nnx.List(
            [
                ResidualBlock(*block, norm, bottleneck)
                for (inputs, width), stride in stages
                for block in ((inputs, width, stride), (width, width, 1))
            ]
        )
        self.head = Conv(widths[-1], outputs, 1)

    def __call__(self, frames: Float[Array, "*n h w 3"]) -> Float[Array, "*n h//8 w//8 c"]:
        x = jax.nn.relu(self.stem(frames))
        for block in self.blocks:
            x = block(x)
        return self.head(x)
