"""PWC-Net (Sun et al., CVPR 2018): a feature pyramid, warping and a cost volume at each level."""

import itertools

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxflow.arrays import Flow, Frames, size_of
from jaxflow.networks.layers import Conv, ConvTranspose, activate, conv_chain, encode, join, run_convs
from jaxflow.networks.network import FLOW_SCALE, Convention, Network
from jaxflow.ops.correlation import cost_volume
from jaxflow.ops.sampling import WHOLLY, pixel_grid, sample_inside, stretch, upsample
from jaxflow.weights.checkpoint import Tensors

_WIDTHS = (3, 16, 32, 64, 96, 128, 196)  # of the pyramid's levels 0 to 6
_DENSE_WIDTHS = (128, 128, 96, 64, 32)
_CONTEXT = ((128, 1), (128, 2), (128, 4), (96, 8), (64, 16), (32, 1))  # (width, dilation)
_RADIUS = 4
CHANNEL_ORDERS = ("bgr", "rgb")


class DenseDecoder(nnx.Module):
    def __init__(self, level: int) -> None:
        self.width = (2 * _RADIUS + 1) ** 2 + (0 if level == 6 else _WIDTHS[level] + 4)
        self.convs: nnx.List = nnx.List()
        for outputs in _DENSE_WIDTHS:
            self.convs.append(Conv(self.width, outputs))
            self.width += outputs
        self.predict_flow = Conv(self.width, 2)
        if level > 2:
            self.deconv, self.upfeat = ConvTranspose(2, 2), ConvTranspose(self.width, 2)

    def __call__(self, x: Float[Array, "h w c"]) -> tuple[Flow, Float[Array, "h w width"]]:
        for layer in self.convs:
            x = join(activate(layer(x)), x)
        return self.predict_flow(x).astype(jnp.float32), x


class PwcNet(Network):
    unused_keys = r"deconv2\."
    key_layouts = (
        (
            (r"pyramid\.6\.0\.", "conv6aa.0."),  # level 6 swaps the names of its first two layers
            (r"pyramid\.6\.1\.", "conv6a.0."),
            *((rf"pyramid\.(\d)\.{index}\.", rf"conv\1{name}.0.") for index, name in enumerate(("a", "aa", "b"))),
            (r"decoders\.(\d)\.convs\.(\d)\.", r"conv\1_\2.0."),
            (r"decoders\.(\d)\.(\w+)\.", r"\2\1."),
            *((rf"context\.{index}\.", f"dc_conv{index + 1}.0.") for index in range(6)),
            (r"context_head\.", "dc_conv7."),
        ),
    )

    def __init__(self, convention: Convention = "trained") -> None:
        stages = enumerate(itertools.pairwise(_WIDTHS), 1)
        self.pyramid = nnx.Dict({str(level): conv_chain(c, out, out, out, stride=2) for level, (c, out) in stages})
        self.decoders = nnx.Dict({str(level): DenseDecoder(level) for level in range(2, 7)})
        inputs = (self.decoders["2"].width, *(width for width, _ in _CONTEXT))
        self.context = nnx.List([Conv(c, out, dilation=d) for c, (out, d) in zip(inputs, _CONTEXT, strict=False)])
        self.context_head = Conv(inputs[-1], 2)
        self.stretched_warp = convention == "wacv"
        self.least_share = WHOLLY if convention == "trained" else 0.0001  # of a warped pixel on the image

    def estimate(self, frames: Frames) -> Flow:
        pyramid = encode(self.pyramid, frames[..., ::-1])  # it was trained on BGR
        flow, features = self.decoders["6"](activate(cost_volume(pyramid[-1][0], pyramid[-1][1], _RADIUS)))
        for level in range(5, 1, -1):
            coarser, (first, second) = self.decoders[str(level + 1)], pyramid[level - 1]
            prior = coarser.deconv(flow)
            points = pixel_grid(size_of(prior)) + FLOW_SCALE / 2**level * prior.astype(jnp.float32)
            warped = sample_inside(second, stretch(points) if self.stretched_warp else points, self.least_share)
            costs = activate(cost_volume(first, warped, _RADIUS))
            flow, features = self.decoders[str(level)](join(costs, first, prior, coarser.upfeat(features)))
        return upsample(FLOW_SCALE * (flow + self.context_head(run_convs(self.context, features))), 4)


def for_bgr(weights: Tensors) -> Tensors:
    """Weights that were trained on RGB, with the first layer's inputs reversed.

    The order is then part of the values, so their hash and any copy of them keep it.
    """
    return weights | {"conv1a.0.weight": weights["conv1a.0.weight"][:, ::-1]}
