"""FlowNetC: features of both frames, their cost volume, and an hourglass on it."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxflow.arrays import Flow, Frames
from jaxflow.networks.flownet.hourglass import FLOW_SCALE, HOURGLASS_KEYS, Hourglass, activate, run_convs
from jaxflow.networks.layers import Conv, join
from jaxflow.networks.network import Convention, Network
from jaxflow.ops.correlation import cost_volume
from jaxflow.ops.sampling import upsample


@dataclasses.dataclass(frozen=True)
class Design:
    """The sizes of a FlowNetC. The defaults are the published network's."""

    encoder: tuple[int, ...] = (64, 128, 256)  # levels 1 to 3
    redirect: int = 32
    contraction: tuple[int, ...] = (256, 512, 512, 1024)  # levels 3 to 6
    deconvs: tuple[int, ...] = (64, 128, 256, 512)  # levels 2 to 5
    cost_radius: int = 10
    cost_stride: int = 2


PUBLISHED = Design()
MINI = Design((16, 32, 48), 16, (64, 96, 96, 96), (16, 32, 32, 32), cost_radius=4, cost_stride=1)


class FlowNetC(Network):
    key_layouts = (
        (
            *((rf"encoder\.{index}\.0\.", f"conv{index + 1}.0.") for index in range(3)),
            (r"(conv_redir|conv3_1)\.", r"\1.0."),
            *HOURGLASS_KEYS,
        ),
    )

    def __init__(self, convention: Convention = "trained", design: Design = PUBLISHED) -> None:
        layers = zip((3, *design.encoder), design.encoder, (7, 5, 5), strict=False)
        self.encoder = nnx.List([nnx.List([Conv(c, out, kernel, stride=2)]) for c, out, kernel in layers])
        self.conv_redir = Conv(design.encoder[2], design.redirect, 1)
        self.conv3_1 = Conv(design.redirect + (2 * design.cost_radius + 1) ** 2, design.contraction[0])
        self.hourglass = Hourglass((design.encoder[1], *design.contraction), design.deconvs)
        self.design = design
        self.subtract_mean = convention == "trained"
        self.cost_slope = 0.01 if convention == "wacv" else 0.1  # that code activates the costs twice

    def estimate(self, frames: Frames) -> Flow:
        flows, _ = self.predict(self.normalise(frames))
        return upsample(FLOW_SCALE * flows[0], 4)

    def normalise(self, frames: Frames) -> Frames:
        return frames - jnp.mean(frames, (0, 1, 2), keepdims=True) if self.subtract_mean else 2 * frames - 1

    def predict(self, frames: Frames) -> tuple[list[Float[Array, "_h _w 2"]], Float[Array, "h//8 w//8 shifts"]]:
        """From normalised frames, the unscaled flows of levels 2 to 6 and the cost volume."""
        level2 = run_convs(self.encoder[1], run_convs(self.encoder[0], frames))
        first, second = run_convs(self.encoder[2], level2)
        costs = cost_volume(first, second, self.design.cost_radius, self.design.cost_stride)
        matched = join(activate(self.conv_redir(first)), jax.nn.leaky_relu(costs, self.cost_slope))
        return self.hourglass(level2[0], activate(self.conv3_1(matched))), costs


def flownetc_mini(convention: Convention = "trained") -> FlowNetC:
    """No paper ran this network, so every convention is the one that it was trained with."""
    return FlowNetC("trained", MINI)
