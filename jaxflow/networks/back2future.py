"""Back2Future (Janai et al., ECCV 2018): from the past, the centre and the future frame, the flow to the future.

The checkpoint also holds decoders for the flow to the past and for occlusions, which do not affect this one.
"""

import itertools

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxflow.arrays import Flow, Frames, size_of
from jaxflow.networks.layers import Conv, conv_chain, encode, join, run_convs
from jaxflow.networks.network import FLOW_SCALE, IMAGENET_DEVIATION, IMAGENET_MEAN, Convention, Network, standardise
from jaxflow.ops.correlation import cost_volume
from jaxflow.ops.sampling import upsample, warp

_WIDTHS = (3, 16, 32, 64, 96, 128, 192)  # of the pyramids' levels 0 to 6
_RADIUS, _SIDE = 4, 9
_SLOPE = 0.2


class Decoder(nnx.Module):
    def __init__(self, inputs: int) -> None:
        self.convs, self.head = conv_chain(inputs, 128, 128, 96, 64, 32), Conv(32, 2)

    def __call__(self, x: Float[Array, "h w c"]) -> Flow:
        return self.head(run_convs(self.convs, x, _SLOPE)).astype(jnp.float32)


class Back2Future(Network):
    frame_count = 3
    unused_keys = r"decoder_(bwd|occ)[2-6]\."  # the backward flow and the occlusions
    key_layouts = (
        (
            *(
                (rf"pyramids\.{frame}\.(\d)\.{layer}\.", rf"conv\1{letter}.{2 * layer}.")
                for frame, letter in enumerate("cab")
                for layer in range(2)
            ),
            *((rf"decoders\.(\d)\.convs\.{layer}\.", rf"decoder_fwd\1.{2 * layer}.") for layer in range(5)),
            (r"decoders\.(\d)\.head\.", r"decoder_fwd\1.10."),
        ),
    )

    def __init__(self, convention: Convention = "trained") -> None:
        stages = list(enumerate(itertools.pairwise(_WIDTHS), 1))
        self.pyramids = nnx.List(
            [nnx.Dict({str(level): conv_chain(c, out, out, stride=2) for level, (c, out) in stages}) for _ in range(3)]
        )
        self.decoders = nnx.Dict(
            {str(level): Decoder(2 * _SIDE**2 + (0 if level == 6 else _WIDTHS[level] + 2)) for level in range(2, 7)}
        )
        # Ranjan's code loses the subtraction of the mean, and resizes by a later PyTorch's default.
        self.mean = (0.0, 0.0, 0.0) if convention == "ranjan" else IMAGENET_MEAN
        self.align_corners = convention != "ranjan"

    def estimate(self, frames: Frames) -> Flow:
        frames = standardise(frames, self.mean, IMAGENET_DEVIATION)
        pyramids = (encode(pyramid, frame, _SLOPE) for pyramid, frame in zip(self.pyramids, frames, strict=True))
        levels = list(zip(*pyramids, strict=True))
        prior = self._double(self.decoders["6"](_costs(*levels[-1])))
        for level in range(5, 1, -1):
            past, centre, future = levels[level - 1]
            motion = FLOW_SCALE / 2**level * prior
            costs = _costs(warp(past, -motion, "edge"), centre, warp(future, motion, "edge"))
            prior = self._double(self.decoders[str(level)](join(costs, centre, prior)))
        return FLOW_SCALE * self._double(prior)

    def _double(self, flow: Flow) -> Float[Array, "2*h 2*w 2"]:
        return upsample(flow, 2, align_corners=self.align_corners)


def _costs(past: Array, centre: Array, future: Array) -> Array:
    """In this network's order: dx is the slow index, and the future's shifts run backwards."""
    size = size_of(centre)
    forward, backward = (
        cost_volume(centre, other, _RADIUS).reshape(*size, _SIDE, _SIDE).swapaxes(2, 3).reshape(*size, -1)
        for other in (future, past)
    )
    return join(forward[..., ::-1], backward)
