"""The first two stages of Twins-SVT-large (Chu et al., NeurIPS 2021), from frames to 1/8 of their size."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxflow.arrays import size_of
from jaxflow.networks.flowformer.transformer import Block, from_windows, to_windows, tokens
from jaxflow.networks.layers import Conv, LayerNorm, Linear
from jaxflow.ops.attention import attend
from jaxflow.weights.fill import KeyLayout

_BLOCK_EPSILON = 1e-6  # of the blocks' two norms; every other norm has PyTorch's default
_HEAD_WIDTH = 32

TWINS_KEYS: KeyLayout = (
    (r"stages\.(\d)\.embed\.", r"svt.patch_embeds.\1.proj."),
    (r"stages\.(\d)\.norm\.", r"svt.patch_embeds.\1.norm."),
    (r"stages\.(\d)\.local_block\.", r"svt.blocks.\1.0."),
    (r"stages\.(\d)\.position\.", r"svt.pos_block.\1.proj.0."),
    (r"stages\.(\d)\.global_block\.", r"svt.blocks.\1.1."),
)


class WindowAttention(nnx.Module):
    def __init__(self, width: int) -> None:
        self.qkv, self.proj = Linear(width, 3 * width), Linear(width, width)

    def __call__(self, x: Float[Array, "*n h w c"]) -> Float[Array, "*n h w c"]:
        query, key, value = jnp.split(self.qkv(to_windows(x)), 3, -1)
        return self.proj(from_windows(attend(query, key, value, x.shape[-1] // _HEAD_WIDTH), size_of(x)))


class ReducedAttention(nnx.Module):
    """Over the whole image, with keys from a coarser grid that drops leftover rows and columns."""

    def __init__(self, width: int, reduction: int) -> None:
        self.q, self.kv, self.proj = Linear(width, width), Linear(width, 2 * width), Linear(width, width)
        self.sr, self.norm = Conv(width, width, reduction, stride=reduction, padding=0), LayerNorm(width)

    def __call__(self, x: Float[Array, "*n h w c"]) -> Float[Array, "*n h w c"]:
        key, value = jnp.split(self.kv(self.norm(tokens(self.sr(x)))), 2, -1)
        return self.proj(attend(self.q(tokens(x)), key, value, x.shape[-1] // _HEAD_WIDTH)).reshape(x.shape)


class Stage(nnx.Module):
    def __init__(self, inputs: int, width: int, patch: int, reduction: int) -> None:
        self.embed, self.norm = Conv(inputs, width, patch, stride=patch, padding=0), LayerNorm(width)
        self.local_block = Block(WindowAttention(width), width, _BLOCK_EPSILON)
        self.position = Conv(width, width, groups=width)
        self.global_block = Block(ReducedAttention(width, reduction), width, _BLOCK_EPSILON)

    def __call__(self, x: Float[Array, "*n h w c"]) -> Float[Array, "*n rows columns out"]:
        x = self.local_block(self.norm(self.embed(x)))
        return self.global_block(x + self.position(x))


class Twins(nnx.Module):
    def __init__(self) -> None:
        self.stages = nnx.List([Stage(3, 128, patch=4, reduction=8), Stage(128, 256, patch=2, reduction=4)])

    def __call__(self, frames: Float[Array, "*n h w 3"]) -> Float[Array, "*n h//8 w//8 256"]:
        return self.stages[1](self.stages[0](frames))
