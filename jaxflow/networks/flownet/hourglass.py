"""What all FlowNets share from level 3 on: contraction to level 6, and refinement back to level 2.

Level l has 1 / 2^l of the frame's size.
"""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxflow.networks.layers import Conv, ConvTranspose, join
from jaxflow.weights.fill import KeyLayout

FLOW_SCALE = 20  # the networks were trained to predict a twentieth of the flow

HOURGLASS_KEYS: KeyLayout = (
    (r"hourglass\.contract\.(\d)\.0\.", r"conv\1.0."),
    (r"hourglass\.contract\.(\d)\.1\.", r"conv\1_1.0."),
    (r"(hourglass\.)?decoder\.deconv\.(\d)\.", r"deconv\2.0."),
    (r"(hourglass\.)?decoder\.predict_flow\.(\d)\.", r"predict_flow\2."),
    *(
        (rf"(hourglass\.)?decoder\.upsample_flow\.{level}\.", f"upsampled_flow{level + 1}_to_{level}.")
        for level in range(6)
    ),
)


def activate(x: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return jax.nn.leaky_relu(x, 0.1)


def run_convs(convs: Sequence[Conv], x: Float[Array, "*n h w c"]) -> Float[Array, "*n rows columns out"]:
    for conv in convs:
        x = activate(conv(x))
    return x


class Decoder(nnx.Module):
    """Predicts a flow at every level from the level's own features and the coarser level's."""

    def __init__(self, finest: int, skips: Sequence[int], deconvs: Sequence[int], *, bias: bool = True) -> None:
        """`skips` are the features' widths and `deconvs` those of the upsampled ones, from fine to coarse."""
        self.levels = tuple(str(level) for level in range(finest, finest + len(skips)))
        joined = [skip + deconv + 2 for skip, deconv in zip(skips, deconvs, strict=False)] + [skips[-1]]
        finer = list(zip(self.levels, joined[1:], deconvs, strict=False))
        self.deconv = nnx.Dict({level: ConvTranspose(c, out, bias=bias) for level, c, out in finer})
        self.upsample_flow = nnx.Dict({level: ConvTranspose(2, 2, bias=bias) for level, _, _ in finer})
        self.predict_flow = nnx.Dict({level: Conv(c, 2) for level, c in zip(self.levels, joined, strict=True)})

    def __call__(self, skips: Sequence[Float[Array, "_h _w _c"]]) -> list[Float[Array, "_h _w 2"]]:
        """The flow of each level; both lists run from fine to coarse."""
        x = skips[-1]
        flows = [self.predict_flow[self.levels[-1]](x)]
        for level, skip in zip(self.levels[-2::-1], skips[-2::-1], strict=True):
            x = join(skip, activate(self.deconv[level](x)), self.upsample_flow[level](flows[0]))
            flows.insert(0, self.predict_flow[level](x))
        return [flow.astype(jnp.float32) for flow in flows]


class Hourglass(nnx.Module):
    def __init__(
        self,
        skips: Sequence[int] = (128, 256, 512, 512, 1024),
        deconvs: Sequence[int] = (64, 128, 256, 512),
        *,
        bias: bool = True,
    ) -> None:
        """Widths as for `Decoder`, from level 2."""
        self.contract = nnx.Dict(
            {
                level: nnx.List([Conv(inputs, outputs, stride=2), Conv(outputs, outputs)])
                for level, (inputs, outputs) in zip("456", itertools.pairwise(skips[1:]), strict=True)
            }
        )
        self.decoder = Decoder(2, skips, deconvs, bias=bias)

    def __call__(
        self, level2: Float[Array, "h w c2"], level3: Float[Array, "h//2 w//2 c3"]
    ) -> list[Float[Array, "_h _w 2"]]:
        """The flows of levels 2 to 6, unscaled."""
        skips = [level2, level3]
        for level in "456":
            skips.append(run_convs(self.contract[level], skips[-1]))
        return self.decoder(skips)
