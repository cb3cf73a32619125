"""RAFT, RAFT-small and GMA: recurrent refinement of the flow by lookups in an all-pairs cost pyramid."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxflow import arrays
from jaxflow.arrays import Flow, Frames, size_of
from jaxflow.networks.network import Convention
from jaxflow.networks.raft.encoder import Encoder, encoder_keys
from jaxflow.networks.raft.refinement import RecurrentNetwork
from jaxflow.networks.raft.update import UPDATE_KEYS, Context, Features, UpdateBlock
from jaxflow.weights.fill import KeyLayout

_ORIGINAL_KEYS: KeyLayout = (*encoder_keys(), *UPDATE_KEYS)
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


class Raft(RecurrentNetwork):
    """A convolutional GRU refines the flow from zero, with the first frame as its context."""

    small: ClassVar[bool] = False
    aggregate: ClassVar[bool] = False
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
        self.update_block = UpdateBlock(self.cost_channels, small=self.small, aggregate=self.aggregate)
        self.iterations, self.full_gradient = iterations, full_gradient

    def encode(self, frames: Frames) -> arrays.Features:
        return self._matched_features(frames)

    def _start(self, frames: Float[Array, "2 rows columns 3"]) -> tuple[Context, Features, Flow]:
        hidden, context = self.update_block.start(self.cnet(frames[0]))
        return context, hidden, jnp.zeros((*size_of(hidden), 2))


class RaftSmall(Raft):
    small = True
    radius = 3
    unused_keys = ""


class Gma(Raft):
    """Jiang et al., ICCV 2021. Six iterations are the defenses paper's; its authors run twelve."""

    aggregate = True
    key_layouts = (_ORIGINAL_KEYS,)
    unused_keys = rf"{Raft.unused_keys}|att\.pos_emb\."  # the published sets attend by content alone

    def __init__(self, convention: Convention = "trained", *, iterations: int = 6, full_gradient: bool = False) -> None:
        super().__init__(convention, iterations=iterations, full_gradient=full_gradient)
