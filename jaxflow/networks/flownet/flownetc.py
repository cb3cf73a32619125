"""FlowNetC: features of both frames, their cost volume, and an hourglass on it."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxflow.arrays import Flow, Frames
from jaxflow.networks.flownet.hourglass import FLOWNET_KEYS, Hourglass, Refinement
from jaxflow.networks.layers import Conv, activate, conv_chain, encode, join
from jaxflow.networks.network import FLOW_SCALE, Convention, Network, standardise
from jaxflow.ops.correlation import cost_volume
from jaxflow.ops.sampling import upsample
from jaxflow.weights.fill import KeyLayout


@dataclasses.dataclass(frozen=True)
class Design:
    """The sizes of a FlowNetC. The defaults are the published network's."""

    encoder: tuple[int, ...] = (64, 128, 256)  # levels 1 to 3
    kernels: tuple[int, ...] = (7, 5, 5)  # of each level's first layer
    depth: int = 1  # layers a level
    redirect: int = 32
    contraction: tuple[int, ...] = (256, 512, 512, 1024)  # levels 3 to 6
    refinement: Refinement = dataclasses.field(default_factory=Refinement)
    cost_radius: int = 10
    cost_stride: int = 2
    flow_scale: int = FLOW_SCALE


class FlowNetC(Network):
    design: ClassVar[Design] = Design()
    key_layouts: ClassVar[tuple[KeyLayout, ...]] = (FLOWNET_KEYS,)

    def __init__(self, convention: Convention = "trained") -> None:
        design = self.design
        levels = zip("123", (3, *design.encoder), design.encoder, design.kernels, strict=False)
        self.encoder = nnx.Dict(
            {level: conv_chain(c, *[out] * design.depth, kernel=k, stride=2) for level, c, out, k in levels}
        )
        self.conv_redir = Conv(design.encoder[2], design.redirect, 1)
        self.conv3_1 = Conv(design.redirect + (2 * design.cost_radius + 1) ** 2, design.contraction[0])
        self.hourglass = Hourglass(design.refinement, (design.encoder[1], *design.contraction))
        self.subtract_mean = convention == "trained"
        self.cost_slope = 0.01 if convention == "wacv" else 0.1  # that code activates the costs twice

    def estimate(self, frames: Frames) -> Flow:
        flows, _ = self.predict(self.normalise(frames))
        return upsample(self.design.flow_scale * flows[0], 4)

    def normalise(self, frames: Frames) -> Frames:
        return frames - jnp.mean(frames, (0, 1, 2), keepdims=True) if self.subtract_mean else 2 * frames - 1

    def predict(self, frames: Frames) -> tuple[list[Float[Array, "_h _w 2"]], Float[Array, "h//8 w//8 shifts"]]:
        """From normalised frames, the unscaled flows of levels 2 to 6 and the cost volume."""
        _, level2, (first, second) = encode(self.encoder, frames)
        costs = cost_volume(first, second, self.design.cost_radius, self.design.cost_stride)
        matched = join(activate(self.conv_redir(first)), activate(costs, self.cost_slope))
        return self.hourglass(level2[0], activate(self.conv3_1(matched))), costs


class FlowNetCMini(FlowNetC):
    """Narrow enough to train on a CPU. No paper ran it, so every convention is the trained one."""

    design = Design(
        encoder=(16, 32, 48),
        redirect=16,
        contraction=(64, 96, 96, 96),
        refinement=Refinement((16, 32, 32, 32)),
        cost_radius=4,
        cost_stride=1,
    )

    def __init__(self, convention: Convention = "trained") -> None:
        super().__init__("trained")


class FlowNetCRobust(FlowNetC):
    """Schrodi et al., CVPR 2022: a deeper encoder, for a larger receptive field. It has one convention."""

    design = Design(kernels=(7, 3, 3), depth=4, refinement=Refinement(deconv_bias=False, flow_bias=False), flow_scale=1)
    key_layouts = (((r"encoder\.(\d)\.(\d)\.", r"convs\1.\2.0."), *FLOWNET_KEYS),)

    def __init__(self, convention: Convention = "trained") -> None:
        super().__init__("trained")

    def normalise(self, frames: Frames) -> Frames:
        return standardise(frames, (0.40066648, 0.39482617, 0.3784785))
