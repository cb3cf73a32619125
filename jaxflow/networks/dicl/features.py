"""DICL's feature net: two hourglasses in a row. Stage i has 1 / 2^(i + 1) of the frame's size."""

import jax
from flax import nnx
from jaxtyping import Array, Float

from jaxflow.networks.layers import BatchNorm, Conv, ConvTranspose, join
from jaxflow.weights.fill import KeyLayout

LEVELS = (6, 5, 4, 3, 2)  # level l has 1 / 2^l of the frame's size
FEATURES = 32
_WIDTHS = (32, 48, 64, 96, 128, 160, 192)

FEATURE_KEYS: KeyLayout = (
    (r"first_down\.(\d)\.", r"conv\1a."),
    (r"first_up\.(\d)\.", r"deconv\1a."),
    (r"second_down\.(\d)\.", r"conv\1b."),
    (r"second_up\.(\d)\.", r"deconv\1b."),
    (r"outputs\.(\d)\.", r"outconv_\1."),
    (r"\.resample\.", ".conv1.conv."),
    (r"\.merge\.", ".conv2."),
)


class Block(nnx.Module):
    """A convolution without bias, batch norm and ReLU."""

    def __init__(self, inputs: int, outputs: int, *, stride: int = 1, dilation: int = 1, up: bool = False) -> None:
        self.conv = (
            ConvTranspose(inputs, outputs, bias=False)
            if up
            else Conv(inputs, outputs, stride=stride, dilation=dilation, bias=False)
        )
        self.bn = BatchNorm(outputs)

    def __call__(self, x: Float[Array, "*n h w c"]) -> Float[Array, "*n rows columns out"]:
        return jax.nn.relu(self.bn(self.conv(x)))


class Step(nnx.Module):
    """From one stage to its neighbour, merged with the features already there."""

    def __init__(self, source: int, target: int) -> None:
        inputs, outputs = _WIDTHS[source], _WIDTHS[target]
        up = target < source
        self.resample = (
            ConvTranspose(inputs, outputs, bias=False) if up else Conv(inputs, outputs, stride=2, bias=False)
        )
        self.merge = Block(2 * outputs, outputs)

    def __call__(self, x: Float[Array, "*n _h _w _c"], skip: Float[Array, "*n h w c"]) -> Float[Array, "*n h w c"]:
        return self.merge(join(jax.nn.relu(self.resample(x)), skip))


class FeatureNet(nnx.Module):
    def __init__(self) -> None:
        self.conv_start = nnx.Sequential(Block(3, 32), Block(32, 32, stride=2), Block(32, 32))
        self.first_down = nnx.Dict({str(i): Block(_WIDTHS[i - 1], _WIDTHS[i], stride=2) for i in range(1, 7)})
        self.first_up = nnx.Dict({str(i): Step(i, i - 1) for i in range(1, 7)})
        self.second_down = nnx.Dict({str(i): Step(i - 1, i) for i in range(1, 7)})
        self.second_up = nnx.Dict({str(i): Step(i, i - 1) for i in LEVELS})
        self.outputs = nnx.Dict({str(level): Block(_WIDTHS[level - 1], FEATURES) for level in LEVELS})

    def __call__(self, frames: Float[Array, "t h w 3"]) -> dict[int, Float[Array, "t _h _w 32"]]:
        stages = [self.conv_start(frames)]
        for i in range(1, 7):
            stages.append(self.first_down[str(i)](stages[-1]))
        for i in range(6, 0, -1):
            stages[i - 1] = self.first_up[str(i)](stages[i], stages[i - 1])
        for i in range(1, 7):
            stages[i] = self.second_down[str(i)](stages[i - 1], stages[i])
        for i in LEVELS:
            stages[i - 1] = self.second_up[str(i)](stages[i], stages[i - 1])
        return {level: self.outputs[str(level)](stages[level - 1]) for level in LEVELS}
