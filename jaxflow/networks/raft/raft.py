"""RAFT, RAFT-small and GMA: recurrent refinement of the flow by lookups in an all-pairs cost pyramid."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxflow import arrays
from jaxflow.arrays import Flow, Frames, size_of
from jaxflow.networks.network import Convention, Network
from jaxflow.networks.raft.encoder import ENCODER_KEYS, Encoder
from jaxflow.networks.raft.update import UPDATE_KEYS, Context, Features, UpdateBlock
from jaxflow.ops.cost_pyramid import Pyramid, cost_pyramid, lookup
from jaxflow.ops.sampling import pixel_grid
from jaxflow.weights.fill import KeyLayout

_LEVELS = 4

_ORIGINAL_KEYS: KeyLayout = (*ENCODER_KEYS, *UPDATE_KEYS)
_TORCHVISION_KEYS: KeyLayout = (
    *_ORIGINAL_KEYS,
    (r"(layer\d\.\d)\.conv(\d)\.", r"\1.convnormrelu\2.0."),
    (r"(layer\d\.\d)\.norm(\d)\.", r"\1.convnormrelu\2.1."),
    (r"net\.conv1\.", "net.convnormrelu.0."),
    (r"net\.norm1\.", "net.convnormrelu.1."),
    (r"net\.conv2\.", "net.conv."),
    (r"\.encoder\.convc(\d)\.", r".motion_encoder.convcorr\1.0."),
    (r"\.encoder\.convf(\d)\.", r".motion_encoder.convflow\1.0."),
    (r"\.encoder\.conv\.", ".motion_encoder.conv.0."),
    (r"\.gru\.(conv.)(\d)\.", r".recurrent_block.convgru\2.\1."),
    (r"\.gru\.", ".recurrent_block.convgru1."),
    (r"^update_block\.mask\.0\.", "mask_predictor.convrelu.0."),
    (r"^update_block\.mask\.2\.", "mask_predictor.conv."),
    (r"^fnet", "feature_encoder"),
    (r"^cnet", "context_encoder"),
)


class Raft(Network):
    """The original stops the flow's gradient between iterations; `full_gradient` lets it through."""

    small: ClassVar[bool] = False
    aggregate: ClassVar[bool] = False
    size_multiple = 8
    key_layouts: ClassVar[tuple[KeyLayout, ...]] = (_ORIGINAL_KEYS, _TORCHVISION_KEYS)
    unused_keys = r"cnet\.layer[23]\.0\.norm3\."  # a second name of `downsample.1`

    def __init__(
        self, convention: Convention = "trained", *, iterations: int = 12, full_gradient: bool = False
    ) -> None:
        if self.small:
            self.fnet = Encoder((32, 64, 96), 128, "instance", bottleneck=True)
            self.cnet = Encoder((32, 64, 96), 160, "none", bottleneck=True)
        else:
            self.fnet = Encoder((64, 96, 128), 256, "instance")
            self.cnet = Encoder((64, 96, 128), 256, "batch")
        self.radius = 3 if self.small else 4
        costs = _LEVELS * (2 * self.radius + 1) ** 2
        self.update_block = UpdateBlock(costs, small=self.small, aggregate=self.aggregate)
        self.iterations, self.full_gradient = iterations, full_gradient

    def encode(self, frames: Frames) -> arrays.Features:
        return self.fnet(2 * frames - 1)

    def estimate(self, frames: Frames) -> Flow:
        return self.update_block.upsample(*self._refine(frames)[-1])

    def estimates(self, frames: Frames) -> Float[Array, "stages h w 2"]:
        return jax.vmap(self.update_block.upsample)(*map(jnp.stack, zip(*self._refine(frames), strict=True)))

    def _refine(self, frames: Frames) -> list[tuple[Flow, Features]]:
        """The flow in cells and the hidden state after each iteration."""
        first, second = self.encode(frames)
        pyramid = cost_pyramid(first * first.shape[-1] ** -0.5, second, _LEVELS, self.radius)
        hidden, context = self.update_block.start(self.cnet(2 * frames[0] - 1))
        flow, states = jnp.zeros((*size_of(hidden), 2)), []
        # Unrolled, which runs twice as fast as a scan; the inner jit still traces the body only once.
        for _ in range(self.iterations):
            pyramid, hidden, flow = self._iterate(context, pyramid, hidden, flow)
            states.append((flow, hidden))
        return states

    @jax.jit
    def _iterate(
        self, context: Context, pyramid: Pyramid, hidden: Features, flow: Flow
    ) -> tuple[Pyramid, Features, Flow]:
        flow = flow if self.full_gradient else jax.lax.stop_gradient(flow)
        pyramid, costs = lookup(pyramid, pixel_grid(size_of(flow)) + flow)
        return pyramid, *self.update_block(context, hidden, costs, flow)


class RaftSmall(Raft):
    small = True
    unused_keys = ""


class Gma(Raft):
    """Jiang et al., ICCV 2021. Six iterations are the defenses paper's; its authors run twelve."""

    aggregate = True
    key_layouts = (_ORIGINAL_KEYS,)
    unused_keys = rf"{Raft.unused_keys}|att\.pos_emb\."  # the published sets attend by content alone

    def __init__(self, convention: Convention = "trained", *, iterations: int = 6, full_gradient: bool = False) -> None:
        super().__init__(convention, iterations=iterations, full_gradient=full_gradient)
