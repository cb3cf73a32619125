"""FlowNet2 (Ilg et al., CVPR 2017): FlowNetC refined twice, fused with a network for small displacements."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxflow.arrays import Flow, Frames
from jaxflow.networks.flownet.flownetc import FlowNetC
from jaxflow.networks.flownet.hourglass import FLOWNET_KEYS, Decoder, Hourglass, Refinement
from jaxflow.networks.layers import conv_chain, encode, join
from jaxflow.networks.network import FLOW_SCALE, Convention, Network
from jaxflow.ops.sampling import upsample, warp


class FlowNetS(nnx.Module):
    """An hourglass on stacked inputs. `small_motion` makes it FlowNet-SD, which starts at full size."""

    def __init__(self, inputs: int, *, small_motion: bool = False) -> None:
        if small_motion:
            levels = _fine_levels(inputs) | {"3": conv_chain(128, 256, 256, stride=2)}
        else:
            levels = {
                "1": conv_chain(inputs, 64, kernel=7, stride=2),
                "2": conv_chain(64, 128, kernel=5, stride=2),
                "3": conv_chain(128, 256, 256, kernel=5, stride=2),
            }
        self.encoder = nnx.Dict(levels)
        self.hourglass = Hourglass(Refinement(flow_bias=small_motion, smooth=small_motion))

    def __call__(self, x: Float[Array, "h w c"]) -> Float[Array, "h//4 w//4 2"]:
        *_, level2, level3 = encode(self.encoder, x)
        return self.hourglass(level2, level3)[0]


class Fusion(nnx.Module):
    def __init__(self) -> None:
        self.encoder = nnx.Dict(_fine_levels(11))
        self.decoder = Decoder(0, (64, 128, 128), Refinement((16, 32), smooth=True))

    def __call__(self, x: Float[Array, "h w 11"]) -> Flow:
        return self.decoder(encode(self.encoder, x))[0]


class FlowNet2(Network):
    key_layouts = (FLOWNET_KEYS,)

    def __init__(self, convention: Convention = "trained") -> None:
        # The defenses paper does not run FlowNet2, so "wacv" is "trained".
        self.flownetc = FlowNetC("ranjan" if convention == "ranjan" else "trained")
        self.flownets_1, self.flownets_2 = FlowNetS(12), FlowNetS(12)
        self.flownets_d = FlowNetS(6, small_motion=True)
        self.flownetfusion = Fusion()

    def estimate(self, frames: Frames) -> Flow:
        frames = self.flownetc.normalise(frames)
        first, second = frames

        def refine(network: FlowNetS, coarse: Array) -> Array:
            flow = upsample(FLOW_SCALE * coarse, 4)
            warped = warp(second, flow, "edge")
            return network(join(first, second, warped, flow / FLOW_SCALE, _norm(first - warped)))

        coarse = self.flownetc.predict(frames)[0][0]
        large = _repeat(FLOW_SCALE * refine(self.flownets_2, refine(self.flownets_1, coarse)))
        small = _repeat(self.flownets_d(join(first, second)) / FLOW_SCALE)
        errors = (_norm(first - warp(second, flow, "edge")) for flow in (small, large))
        return self.flownetfusion(join(first, small, large, _norm(small), _norm(large), *errors))


def _fine_levels(inputs: int) -> dict[str, nnx.List]:
    return {
        "0": conv_chain(inputs, 64),
        "1": conv_chain(64, 64, 128, stride=2),
        "2": conv_chain(128, 128, 128, stride=2),
    }


def _repeat(flow: Flow) -> Float[Array, "4*h 4*w 2"]:
    return flow.repeat(4, 0).repeat(4, 1)


def _norm(x: Float[Array, "h w c"]) -> Float[Array, "h w 1"]:
    """The length over channels, with gradient 0 at 0, which flat and saturated regions do reach."""
    squares = jnp.sum(x**2, -1, keepdims=True)
    return jnp.where(squares > 0, jnp.sqrt(jnp.where(squares > 0, squares, 1)), 0)
