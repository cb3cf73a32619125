"""SEA-RAFT (Wang et al., ECCV 2024): RAFT with ResNet encoders, a regressed first flow and ConvNeXt for the GRU."""

from typing import ClassVar

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxflow.arrays import Flow
from jaxflow.networks.layers import Conv, LayerNorm, Linear, add_bias, gelu, join
from jaxflow.networks.network import Convention
from jaxflow.networks.raft.encoder import Encoder, encoder_keys
from jaxflow.networks.raft.refinement import RecurrentNetwork
from jaxflow.networks.raft.update import Features, Head, MaskHead, MotionEncoder, head_keys
from jaxflow.ops.depthwise import depthwise_conv
from jaxflow.weights.fill import KeyLayout, unfilled

_WIDTH = 128  # of the hidden state, of the context and of the motion features


def _key_layouts(depths: tuple[int, ...]) -> tuple[KeyLayout, ...]:
    """A shortcut's norm has two names. A PyTorch file holds both, and a safetensors file either one."""
    layout = (
        *encoder_keys(depths),
        (r"net\.conv2\.", "net.final_conv."),
        (r"\.norm(\d)\.", r".bn\1."),
        (r"^update_block\.(init_conv|flow_head|upsample_weight)\.", r"\1."),
        *head_keys("flow_head"),
        *head_keys("upsample_weight"),
    )
    return layout, (*layout, (r"downsample\.1\.", "bn3."))  # of two values, PyTorch too keeps that of `downsample.1`


class ConvNextBlock(nnx.Module):
    """Liu et al., CVPR 2022, followed by a projection to the next hidden state."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.dwconv, self.norm = Conv(inputs, inputs, 7, groups=inputs), LayerNorm(inputs, 1e-6)
        self.pwconv1, self.pwconv2 = Linear(inputs, 4 * outputs), Linear(4 * outputs, inputs)
        self.gamma, self.final = unfilled(inputs), Conv(inputs, outputs, 1)

    def __call__(self, x: Features) -> Features:
        spread = add_bias(depthwise_conv(x, self.dwconv.weight[...]), self.dwconv.bias)
        branch = self.pwconv2(gelu(self.pwconv1(self.norm(spread))))
        return self.final(x + self.gamma[None, None] * branch)


class ConvNextUpdate(nnx.Module):
    def __init__(self, costs: int) -> None:
        self.init_conv = Conv(2 * _WIDTH, 2 * _WIDTH)
        self.encoder = MotionEncoder(costs, small=False)
        self.refine = nnx.List([ConvNextBlock(3 * _WIDTH, _WIDTH) for _ in range(2)])
        self.flow_head, self.upsample_weight = Head(_WIDTH, 256, 6, 3), MaskHead(_WIDTH)

    def start(self, features: Features) -> tuple[Features, Features, Flow]:
        """From the context encoder's output, the context, the first hidden state and the first flow."""
        hidden, context = jnp.split(self.init_conv(features), 2, -1)
        return context, hidden, self._step(hidden)

    def __call__(self, context: Features, hidden: Features, costs: Features, flow: Flow) -> tuple[Features, Flow]:
        """The next hidden state and the next flow, in cells."""
        motion = self.encoder(costs, flow)
        for block in self.refine:
            hidden = block(join(hidden, context, motion))
        return hidden, flow + self._step(hidden)

    def upsample(self, flow: Flow, hidden: Features) -> Float[Array, "8*h 8*w 2"]:
        return self.upsample_weight.upsample(flow, hidden)

    def _step(self, hidden: Features) -> Flow:
        return self.flow_head(hidden)[..., :2]  # the other four channels are the uncertainty in its authors' loss


class SeaRaftSmall(RecurrentNetwork):
    """SEA-RAFT (S), whose encoders are the first three stages of ResNet-18."""

    depths: ClassVar[tuple[int, ...]] = (2, 2, 2)
    regresses_first_flow = True
    key_layouts = _key_layouts(depths)
    unused_keys = r"[cf]net\.layer[23]\.0\.(bn3|downsample\.1)\."  # whichever of the two names was not read

    def __init__(self, convention: Convention = "trained", *, iterations: int = 4, full_gradient: bool = False) -> None:
        self.fnet, self.cnet = (
            Encoder((64, 128, 256), 2 * _WIDTH, "batch", inputs=inputs, depths=self.depths) for inputs in (3, 6)
        )
        self.update_block = ConvNextUpdate(self.cost_channels)
        self.iterations, self.full_gradient = iterations, full_gradient

    def _start(self, frames: Float[Array, "2 rows columns 3"]) -> tuple[Features, Features, Flow]:
        return self.update_block.start(self.cnet(join(*frames)))


class SeaRaftMedium(SeaRaftSmall):
    """SEA-RAFT (M), on ResNet-34. With twelve iterations it is SEA-RAFT (L)."""

    depths = (3, 4, 6)
    key_layouts = _key_layouts(depths)
