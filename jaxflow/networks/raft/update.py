"""RAFT's update block: motion features, a convolutional GRU, the flow step and the upsampling."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxflow.arrays import Flow
from jaxflow.networks.layers import Conv, add_bias, join
from jaxflow.ops.attention import attention_weights
from jaxflow.ops.convolution import conv
from jaxflow.ops.neighbours import convex_upsample
from jaxflow.ops.sampling import upsample
from jaxflow.weights.fill import KeyLayout, unfilled

type Features = Float[Array, "h w _channels"]
type Recurrence = Callable[[Features, Features], Features]  # (hidden state, motion) to the next state


class Context(NamedTuple):
    """What the update block derives once from the context features."""

    passes: list[Recurrence]
    attention: Float[Array, "cells cells"] | None


def head_keys(name: str) -> KeyLayout:
    """For a `Head` that is published as the sequence of a convolution, a ReLU and a convolution."""
    return (rf"{name}\.conv1\.", f"{name}.0."), (rf"{name}\.conv2\.", f"{name}.2.")


UPDATE_KEYS: KeyLayout = (
    (r"gru\.square\.", "gru."),
    (r"gru\.across\.(conv.)", r"gru.\g<1>1"),
    (r"gru\.down\.(conv.)", r"gru.\g<1>2"),
    (r"update_block\.aggregator\.to_qk\.", "att.to_qk."),
    *head_keys("mask"),
)


class MotionEncoder(nnx.Module):
    def __init__(self, costs: int, small: bool) -> None:
        self.convc1 = Conv(costs, 96 if small else 256, 1)
        self.convc2 = None if small else Conv(256, 192)
        self.convf1 = Conv(2, 64 if small else 128, 7)
        self.convf2 = Conv(64, 32) if small else Conv(128, 64)
        self.conv = Conv(96 + 32, 80) if small else Conv(192 + 64, 126)

    def __call__(self, costs: Features, flow: Flow) -> Features:
        costs = jax.nn.relu(self.convc1(costs))
        if self.convc2 is not None:
            costs = jax.nn.relu(self.convc2(costs))
        moved = jax.nn.relu(self.convf2(jax.nn.relu(self.convf1(flow))))
        return join(jax.nn.relu(self.conv(join(costs, moved))), flow)


class ConvGru(nnx.Module):
    """Its convolutions read [hidden state, context, motion]."""

    def __init__(self, hidden: int, inputs: int, kernel: tuple[int, int]) -> None:
        self.convz, self.convr, self.convq = (Conv(hidden + inputs, hidden, kernel) for _ in range(3))

    def bind(self, context: Features) -> Recurrence:
        """Convolve the context now, since it is the same in every iteration."""
        hidden = self.convq.weight.shape[-1]
        shared = slice(hidden, hidden + context.shape[-1])

        def split(layer: Conv) -> tuple[Array, Array]:
            kernel = layer.weight[...]
            rest = jnp.concatenate([kernel[:, :, : shared.start], kernel[:, :, shared.stop :]], 2)
            return rest, add_bias(conv(context, kernel[:, :, shared]), layer.bias)

        gates = jax.tree.map(join, split(self.convz), split(self.convr))
        return jax.tree_util.Partial(_gru_step, *gates, *split(self.convq))


def _gru_step(
    gate_kernel: Array, gate_offset: Array, kernel: Array, offset: Array, hidden: Array, motion: Array
) -> Array:
    update, reset = jnp.split(jax.nn.sigmoid(conv(join(hidden, motion), gate_kernel) + gate_offset), 2, -1)
    candidate = jnp.tanh(conv(join(reset * hidden, motion), kernel) + offset)
    return hidden + update * (candidate - hidden)


class Head(nnx.Module):
    def __init__(self, inputs: int, width: int, outputs: int, kernel: int) -> None:
        self.conv1, self.conv2 = Conv(inputs, width), Conv(width, outputs, kernel)

    def __call__(self, hidden: Features) -> Features:
        return self.conv2(jax.nn.relu(self.conv1(hidden))).astype(jnp.float32)


class MaskHead(Head):
    """The weights of the convex upsampling by 8."""

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs, 256, 9 * 8**2, 1)

    def upsample(self, flow: Flow, hidden: Features) -> Float[Array, "8*h 8*w 2"]:
        return convex_upsample(flow, 0.25 * self(hidden))


class Aggregator(nnx.Module):
    """GMA's global motion: motion features mixed over the image by the likeness of their context."""

    def __init__(self, width: int) -> None:
        self.to_qk, self.to_v = Conv(width, 2 * width, 1, bias=False), Conv(width, width, 1, bias=False)
        self.gamma = unfilled(1)

    def attention(self, context: Features) -> Float[Array, "cells cells"]:
        query, key = jnp.split(self.to_qk(context).reshape(-1, 2 * context.shape[-1]), 2, -1)
        return attention_weights(query @ key.T, context.shape[-1])

    def __call__(self, attention: Float[Array, "cells cells"], motion: Features) -> Features:
        mixed = attention @ self.to_v(motion).reshape(len(attention), -1)
        return motion + self.gamma[0] * mixed.reshape(motion.shape)


class UpdateBlock(nnx.Module):
    def __init__(self, costs: int, *, small: bool = False, aggregate: bool = False) -> None:
        self.hidden_width, context, motion = (96, 64, 82) if small else (128, 128, 256 if aggregate else 128)
        self.aggregator = Aggregator(context) if aggregate else None
        kernels = {"square": (3, 3)} if small else {"across": (1, 5), "down": (5, 1)}
        self.encoder = MotionEncoder(costs, small)
        self.gru = nnx.Dict({name: ConvGru(self.hidden_width, context + motion, k) for name, k in kernels.items()})
        self.gru_order = tuple(kernels)
        self.flow_head = Head(self.hidden_width, 128 if small else 256, 2, 3)
        self.mask = None if small else MaskHead(self.hidden_width)

    def start(self, features: Features) -> tuple[Features, Context]:
        """From the context encoder's output, the first hidden state and what every iteration shares."""
        hidden, context = jnp.split(features, [self.hidden_width], -1)
        context = jax.nn.relu(context)
        attention = None if self.aggregator is None else self.aggregator.attention(context)
        return jnp.tanh(hidden), Context([self.gru[name].bind(context) for name in self.gru_order], attention)

    def __call__(self, context: Context, hidden: Features, costs: Features, flow: Flow) -> tuple[Features, Flow]:
        """The next hidden state and the next flow, in cells."""
        motion = self.encoder(costs, flow)
        if self.aggregator is not None and context.attention is not None:
            motion = join(motion, self.aggregator(context.attention, motion))
        for gru in context.passes:
            hidden = gru(hidden, motion)
        return hidden, flow + self.flow_head(hidden)

    def upsample(self, flow: Flow, hidden: Features) -> Float[Array, "8*h 8*w 2"]:
        """From flow in cells to flow in pixels."""
        if self.mask is None:
            return upsample(8 * flow, 8, align_corners=True)
        return self.mask.upsample(flow, hidden)
