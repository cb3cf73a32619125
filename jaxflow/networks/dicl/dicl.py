"""DICL's levels, from coarse to fine: warp, score 7×7 displacements, take their expectation, refine it."""

import itertools
import math

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxflow.arrays import Flow, Frames, Size, size_of
from jaxflow.networks.dicl.features import FEATURE_KEYS, FEATURES, LEVELS, Block, FeatureNet
from jaxflow.networks.layers import Conv, join
from jaxflow.networks.network import Convention, Network
from jaxflow.ops.padding import Margins, margins_to_multiple, pad
from jaxflow.ops.sampling import WHOLLY, pixel_grid, resize, sample_inside, upsample

_REACH = 3
_SHIFTS = tuple(itertools.product(range(-_REACH, _REACH + 1), repeat=2))  # (dx, dy); dx is the slow index
_DEEP_CONTEXT = ((64, 1), (128, 2), (128, 4), (96, 8), (64, 16), (32, 1))  # (width, dilation)
_CONTEXTS = {
    6: ((64, 1), (64, 2), (32, 1)),
    5: ((64, 1), (128, 2), (64, 4), (32, 1)),
    4: ((64, 1), (128, 2), (128, 4), (64, 8), (32, 1)),
    3: _DEEP_CONTEXT,
    2: _DEEP_CONTEXT,
}


class Level(nnx.Module):
    def __init__(self, level: int) -> None:
        self.matching = nnx.Sequential(
            Block(2 * FEATURES, 96),
            Block(96, 128, stride=2),
            Block(128, 128),
            Block(128, 64),
            Block(64, 32, up=True),
            Conv(32, 1),
        )
        self.projection = Conv(len(_SHIFTS), len(_SHIFTS), 1, bias=False)  # the displacement-aware one
        inputs = (2 + 1 + FEATURES + 3, *(width for width, _ in _CONTEXTS[level]))
        blocks = [Block(c, out, dilation=d) for c, (out, d) in zip(inputs, _CONTEXTS[level], strict=False)]
        self.context = nnx.Sequential(*blocks, Conv(inputs[-1], 2))

    def match(self, first: Float[Array, "h w c"], second: Float[Array, "h w c"]) -> tuple[Flow, Float[Array, "h w 1"]]:
        """The expected displacement (a soft argmin), and the entropy of its distribution, from 0 to 1."""
        h, w, _ = first.shape
        around = pad(second, ((_REACH, _REACH),) * 2)
        shifted = jnp.stack([around[_REACH + dy :, _REACH + dx :][:h, :w] for dx, dy in _SHIFTS])
        # Features are never negative, so all zeros mark a place off the map or a hole of the warp.
        pairs = jnp.where(shifted.any(-1, keepdims=True), join(jnp.broadcast_to(first, shifted.shape), shifted), 0)
        scores = self.projection(jnp.moveaxis(self.matching(pairs)[..., 0], 0, -1))
        chances = jax.nn.softmax(scores.astype(jnp.float32))
        entropy = -jnp.sum(chances * jnp.log(jnp.maximum(chances, 1e-9)), -1, keepdims=True) / math.log(len(_SHIFTS))
        return jnp.sum(chances[..., None] * jnp.array(_SHIFTS)[None, None], -2), entropy


class Dicl(Network):
    """The KITTI configuration, which pads with white.

    The original differentiates only its finest level; `full_gradient` gives the true derivative.
    """

    size_multiple = minimum_size = 128
    key_layouts = (
        (
            (r"\.layers\.", "."),
            (r"levels\.(\d)\.matching\.", r"matching\1.match."),
            (r"levels\.(\d)\.projection\.", r"dap_layer\1.dap_layer.conv."),
            (r"levels\.(\d)\.context\.", r"context_net\1."),
            *FEATURE_KEYS,
        ),
    )

    def __init__(self, convention: Convention = "trained", *, full_gradient: bool = False) -> None:
        self.feature = FeatureNet()
        self.levels = nnx.Dict({str(level): Level(level) for level in LEVELS})
        self.full_gradient = full_gradient

    def margins(self, size: Size) -> Margins:
        return margins_to_multiple(size, self.size_multiple, centred=False)

    def pad(self, frames: Frames) -> Float[Array, "t rows columns 3"]:
        return pad(frames, self.margins(size_of(frames)), constant_values=1)

    def estimate(self, frames: Frames) -> Flow:
        frames = 2 * frames - 1
        flow = None
        for number, (first, second) in self.feature(frames).items():
            level, size = self.levels[str(number)], size_of(first)
            prior = jnp.zeros((*size, 2))
            if flow is not None:
                prior = self._stop(2 * upsample(flow, 2, align_corners=True))
                second = sample_inside(second, pixel_grid(size) + prior, WHOLLY)
            step, entropy = level.match(first, second)
            flow, image = prior + step, resize(frames[0], size, align_corners=True)
            refinement = level.context(join(self._stop(flow), self._stop(entropy), first, image))
            flow += refinement.astype(jnp.float32) / 2 ** (number - 1)
        assert flow is not None
        return upsample(4 * flow, 4, align_corners=True)

    def _stop(self, x: Array) -> Array:
        return x if self.full_gradient else jax.lax.stop_gradient(x)


class EdgePaddedDicl(Dicl):
    """The Sintel and Things configurations."""

    pad = Network.pad
