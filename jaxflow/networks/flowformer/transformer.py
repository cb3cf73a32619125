"""The transformer parts that FlowFormer's encoders and its decoder share."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxflow.arrays import Size, size_of
from jaxflow.networks.layers import LayerNorm, Linear, gelu
from jaxflow.ops.attention import attend
from jaxflow.ops.blocks import depth_to_space, space_to_depth
from jaxflow.ops.padding import margins_to_multiple, pad

WINDOW = 7
HEADS = 8  # everywhere but in the Twins encoders


def position_code(points: Float[Array, "*n 2"], width: int) -> Float[Array, "*n width"]:
    """[sin(x t), cos(x t), sin(y t), cos(y t)]. The weights were trained with 3.14, not with π."""
    angles = points[..., None] * jnp.broadcast_to(3.14 * jnp.arange(width // 4) / 200, (*points.shape, width // 4))
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1).reshape(*points.shape[:-1], width)


def add_position(x: Float[Array, "*n c"], points: Float[Array, "*m 2"]) -> Float[Array, "*n c"]:
    return x + jnp.broadcast_to(position_code(points, x.shape[-1]).astype(x.dtype), x.shape)


def pad_to(x: Float[Array, "*n h w c"], multiple: int) -> Float[Array, "*n rows columns c"]:
    """Zeros below and to the right."""
    return pad(x, margins_to_multiple(size_of(x), multiple, centred=False))


def tokens(x: Float[Array, "*n h w c"]) -> Float[Array, "*n h*w c"]:
    return x.reshape(*x.shape[:-3], -1, x.shape[-1])


def to_windows(x: Float[Array, "*n h w c"]) -> Float[Array, "*n down across 49 c"]:
    """The padding's zeros become tokens like any other."""
    blocks = space_to_depth(pad_to(x, WINDOW), WINDOW)
    return blocks.reshape(*blocks.shape[:-1], WINDOW**2, -1)


def from_windows(x: Float[Array, "*n down across 49 c"], size: Size) -> Float[Array, "*n h w c"]:
    return depth_to_space(x.reshape(*x.shape[:-2], -1), WINDOW)[..., : size[0], : size[1], :]


class Mlp(nnx.Module):
    def __init__(self, width: int, hidden: int) -> None:
        self.fc1, self.fc2 = Linear(width, hidden), Linear(hidden, width)

    def __call__(self, x: Float[Array, "*n c"]) -> Float[Array, "*n c"]:
        return self.fc2(gelu(self.fc1(x)))


class Block(nnx.Module):
    """x += attention(norm(x), ...), then x += MLP(norm(x))."""

    def __init__(self, attention: nnx.Module, width: int, epsilon: float = 1e-5) -> None:
        self.norm1, self.norm2 = LayerNorm(width, epsilon), LayerNorm(width, epsilon)
        self.attn, self.mlp = attention, Mlp(width, 4 * width)

    def __call__(self, x: Float[Array, "*n c"], *context: Array) -> Float[Array, "*n c"]:
        x += self.attn(self.norm1(x), *context)
        return x + self.mlp(self.norm2(x))


class TokenLayer(nnx.Module):
    """Attention of a cell's few tokens to each other, or to other tokens of the cell; then an MLP."""

    def __init__(self, width: int, source: int | None = None, merged: int | None = None) -> None:
        """`source` is the width of the tokens attended to, and `merged` that of the projection's input."""
        self.norm1, self.norm2 = LayerNorm(width), LayerNorm(width)
        self.q, self.k, self.v = Linear(width, width), Linear(source or width, width), Linear(source or width, width)
        self.proj, self.ffn = Linear(merged or width, width), Mlp(width, width)

    def __call__(
        self, x: Float[Array, "#cells tokens c"], source: Float[Array, "cells others c"] | None = None
    ) -> Float[Array, "cells tokens c"]:
        y = self.norm1(x)
        source = y if source is None else source
        return self.finish(x, attend(self.q(y), self.k(source), self.v(source), HEADS))

    def finish(self, x: Float[Array, "*#n c"], attended: Float[Array, "*n merged"]) -> Float[Array, "*n c"]:
        x += self.proj(attended)
        return x + self.ffn(self.norm2(x))
