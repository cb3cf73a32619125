"""SpyNet (Ranjan and Black, CVPR 2017): a small residual network at each level of an image pyramid."""

import itertools

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxflow.arrays import Flow, Frames, Image
from jaxflow.networks.layers import Conv, join
from jaxflow.networks.network import IMAGENET_DEVIATION, IMAGENET_MEAN, Convention, Network, standardise
from jaxflow.ops.blocks import halve
from jaxflow.ops.sampling import pixel_grid, sample, stretch, upsample, warp
from jaxflow.weights.catalogue import SPYNET_SETS, spynet_level
from jaxflow.weights.fill import KeyLayout

_LEVELS = range(1, 7)  # from coarse to fine, as the weight files count


def _layout(letter: str) -> KeyLayout:
    """Each tensor is a file of its own, named after its level, its weight set and its layer."""
    return tuple(
        (rf"^levels\.{level}\.convs\.(\d)\.", rf"modelL{spynet_level(level, letter)}_{letter}-\1-") for level in _LEVELS
    )


class Level(nnx.Module):
    def __init__(self) -> None:
        widths = itertools.pairwise((8, 32, 64, 32, 16, 2))
        self.convs = nnx.Dict({str(number): Conv(*pair, 7) for number, pair in enumerate(widths, 1)})

    def __call__(self, x: Float[Array, "h w 8"]) -> Flow:
        for number in "1234":
            x = jax.nn.relu(self.convs[number](x))
        return self.convs["5"](x).astype(jnp.float32)


class SpyNet(Network):
    key_layouts = tuple(_layout(letter) for letter in SPYNET_SETS)
    unused_keys = r"modelL\d_"  # release 0.1.0 converted all the sets of a folder into one file

    def __init__(self, convention: Convention = "trained") -> None:
        self.levels = nnx.Dict({str(level): Level() for level in _LEVELS})
        self.stretched_warp = convention == "wacv"

    def estimate(self, frames: Frames) -> Flow:
        pyramid = [standardise(frames, IMAGENET_MEAN, IMAGENET_DEVIATION)]
        for _ in _LEVELS[1:]:
            pyramid.insert(0, halve(pyramid[0]))
        flow = jnp.zeros((*pyramid[0].shape[1:3], 2))
        for level, (first, second) in zip(_LEVELS, pyramid, strict=True):
            if level > 1:
                flow = 2 * upsample(flow, 2)
            flow += self.levels[str(level)](join(first, self._warp(second, flow), flow))
        return flow

    def _warp(self, image: Image, flow: Flow) -> Image:
        if not self.stretched_warp:
            return warp(image, flow, "edge")
        h, w, _ = image.shape
        points = jnp.clip(pixel_grid((h, w)) + flow, 0, jnp.array([[[w - 1, h - 1]]]))
        return sample(image, stretch(points))
