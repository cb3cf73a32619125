"""What all FlowNets share from level 3 on: contraction to level 6, and refinement back to level 2.

Level l has 1 / 2^l of the frame's size.
"""

import dataclasses
import itertools
from collections.abc import Sequence

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxflow.networks.layers import Conv, ConvTranspose, activate, conv_chain, join, run_convs
from jaxflow.weights.fill import KeyLayout

FLOWNET_KEYS: KeyLayout = (
    (r"hourglass\.", ""),
    (r"(encoder|contract)\.(\d)\.0\.", r"conv\2.0."),
    (r"(encoder|contract)\.(\d)\.1\.", r"conv\2_1.0."),
    (r"(conv_redir|conv3_1)\.(weight|bias)", r"\1.0.\2"),
    (r"decoder\.(deconv|inter_conv)\.(\d)\.", r"\1\2.0."),
    (r"decoder\.predict_flow\.(\d)\.", r"predict_flow\1."),
    *((rf"decoder\.upsample_flow\.{level}\.", f"upsampled_flow{level + 1}_to_{level}.") for level in range(6)),
)


@dataclasses.dataclass(frozen=True)
class Refinement:
    """The design of a decoder. The defaults are FlowNetC's."""

    deconvs: tuple[int, ...] = (64, 128, 256, 512)  # widths of the upsampled features, from fine to coarse
    deconv_bias: bool = True
    flow_bias: bool = True
    smooth: bool = False  # a linear convolution before each prediction, as in FlowNet2's small-motion parts


class Decoder(nnx.Module):
    """Predicts a flow at every level from the level's own features and the coarser level's."""

    def __init__(self, finest: int, skips: Sequence[int], design: Refinement) -> None:
        """`skips` are the features' widths, from level `finest` on."""
        self.levels = tuple(str(level) for level in range(finest, finest + len(skips)))
        self.deconv: nnx.Dict = nnx.Dict()
        self.upsample_flow: nnx.Dict = nnx.Dict()
        self.inter_conv: nnx.Dict = nnx.Dict()
        self.predict_flow = nnx.Dict({self.levels[-1]: Conv(skips[-1], 2)})
        width = skips[-1]
        for level, skip, deconv in zip(self.levels[-2::-1], skips[-2::-1], design.deconvs[::-1], strict=True):
            self.deconv[level] = ConvTranspose(width, deconv, bias=design.deconv_bias)
            self.upsample_flow[level] = ConvTranspose(2, 2, bias=design.flow_bias)
            width = skip + deconv + 2
            if design.smooth:
                self.inter_conv[level] = Conv(width, deconv)
            self.predict_flow[level] = Conv(deconv if design.smooth else width, 2)
        self.smooth = design.smooth

    def __call__(self, skips: Sequence[Float[Array, "_h _w _c"]]) -> list[Float[Array, "_h _w 2"]]:
        """The flow of each level; both lists run from fine to coarse."""
        x = skips[-1]
        flows = [self.predict_flow[self.levels[-1]](x)]
        for level, skip in zip(self.levels[-2::-1], skips[-2::-1], strict=True):
            x = join(skip, activate(self.deconv[level](x)), self.upsample_flow[level](flows[0]))
            flows.insert(0, self.predict_flow[level](self.inter_conv[level](x) if self.smooth else x))
        return [flow.astype(jnp.float32) for flow in flows]


class Hourglass(nnx.Module):
    def __init__(self, refinement: Refinement, skips: Sequence[int] = (128, 256, 512, 512, 1024)) -> None:
        """`skips` are the widths of levels 2 to 6."""
        stages = zip("456", itertools.pairwise(skips[1:]), strict=True)
        self.contract = nnx.Dict({level: conv_chain(c, out, out, stride=2) for level, (c, out) in stages})
        self.decoder = Decoder(2, skips, refinement)

    def __call__(
        self, level2: Float[Array, "h w c2"], level3: Float[Array, "h//2 w//2 c3"]
    ) -> list[Float[Array, "_h _w 2"]]:
        """The flows of levels 2 to 6, unscaled."""
        skips = [level2, level3]
        for level in "456":
            skips.append(run_convs(self.contract[level], skips[-1]))
        return self.decoder(skips)
