"""GMFlow: transformed features are matched by a softmax, and the flow is smoothed by self-attention."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxflow.arrays import Features, Flow, Frames
from jaxflow.networks.gmflow.transformer import TRANSFORMER_KEYS, WIDTH, Transformer
from jaxflow.networks.layers import Conv, Linear, join
from jaxflow.networks.network import IMAGENET_DEVIATION, IMAGENET_MEAN, Convention, Network, standardise
from jaxflow.networks.raft.encoder import Encoder, encoder_keys
from jaxflow.networks.raft.update import Head, head_keys
from jaxflow.ops.convolution import conv
from jaxflow.ops.neighbours import convex_upsample
from jaxflow.ops.sampling import upsample, warp
from jaxflow.ops.soft_matching import global_match, global_mean, local_match, local_mean

type Stages = tuple[list[Float[Array, "_h _w 2"]], Float[Array, "rows columns c"]]

_COARSE_SPLITS, _FINE_SPLITS = 2, 8  # windows along each side
_FINE_RADIUS = 4


class Propagation(nnx.Module):
    """Cells that look alike share their flow, which carries it into occluded regions."""

    def __init__(self) -> None:
        self.q_proj, self.k_proj = Linear(WIDTH, WIDTH), Linear(WIDTH, WIDTH)

    def everywhere(self, features: Float[Array, "h w c"], flow: Flow) -> Flow:
        query = self.q_proj(features)
        return global_mean(query, self.k_proj(query), flow)  # it was trained with keys made from the queries

    def nearby(self, features: Float[Array, "h w c"], flow: Flow) -> Flow:
        return local_mean(self.q_proj(features), self.k_proj(features), flow)


class GmFlow(Network):
    """The original stops the matched flow's gradient before smoothing it; `full_gradient` lets it through."""

    cell: ClassVar[int] = 8  # pixels along the side of a cell of the finest features
    size_multiple = minimum_size = 8 * _COARSE_SPLITS
    hides_matching = True
    key_layouts = ((*encoder_keys(), *TRANSFORMER_KEYS, *head_keys("upsampler")),)

    def __init__(self, convention: Convention = "trained", *, full_gradient: bool = False) -> None:
        self.backbone = Encoder((64, 96, 128), WIDTH, "instance", strides=(1, 2, self.cell // 4), bias=False)
        self.transformer, self.feature_flow_attn = Transformer(), Propagation()
        self.upsampler = Head(2 + WIDTH, 256, 9 * self.cell**2, 1)
        self.full_gradient = full_gradient

    def estimate(self, frames: Frames) -> Flow:
        return self._predict(frames)[-1]

    def estimates(self, frames: Frames) -> Float[Array, "stages h w 2"]:
        return jnp.stack(self._predict(frames))

    def _predict(self, frames: Frames) -> list[Flow]:
        """The matched and the smoothed flow of each scale, in pixels. Only the last is upsampled by the network."""
        (*earlier, last), first = self._match(self.backbone(standardise(frames, IMAGENET_MEAN, IMAGENET_DEVIATION)))
        final = convex_upsample(last, self.upsampler(join(last, first)))
        return [*(_enlarge(flow, len(final) // len(flow)) for flow in earlier), final]

    def _match(self, features: Features) -> Stages:
        """The flow in cells after each stage, and the first frame's features that guide the upsampling."""
        first, second = self.transformer(features, _COARSE_SPLITS)
        matched = global_match(first, second)
        return [matched, self.feature_flow_attn.everywhere(first, self._stop(matched))], first

    def _stop(self, flow: Flow) -> Flow:
        return flow if self.full_gradient else jax.lax.stop_gradient(flow)


class GmFlowRefine(GmFlow):
    """A second scale, at 1/4, matches locally what is left after warping. The original stops the gradient there too."""

    cell = 4
    size_multiple = minimum_size = 4 * _FINE_SPLITS
    key_layouts = ((*GmFlow.key_layouts[0], (r"^trident_conv", "backbone.trident_conv")),)

    def __init__(self, convention: Convention = "trained", *, full_gradient: bool = False) -> None:
        super().__init__(convention, full_gradient=full_gradient)
        self.trident_conv = Conv(WIDTH, WIDTH, bias=False)  # one kernel gives both scales, at strides 2 and 1

    def _match(self, features: Features) -> Stages:
        coarse, _ = super()._match(conv(features, self.trident_conv.weight[...], stride=2))
        prior = self._stop(_enlarge(coarse[-1], 2))
        first, second = self.trident_conv(features)
        first, second = self.transformer(jnp.stack([first, warp(second, prior)]), _FINE_SPLITS)
        matched = prior + local_match(first, second, _FINE_RADIUS)
        return [*coarse, matched, self.feature_flow_attn.nearby(first, self._stop(matched))], first


def _enlarge(flow: Flow, factor: int) -> Float[Array, "rows columns 2"]:
    return upsample(factor * flow, factor, align_corners=True)
