"""The cost memory: each cell's cost map, summed up in 8 latent tokens that then inform one another."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxflow.arrays import size_of
from jaxflow.networks.flowformer.transformer import (
    HEADS,
    WINDOW,
    Block,
    TokenLayer,
    add_position,
    from_windows,
    pad_to,
    position_code,
    to_windows,
    tokens,
)
from jaxflow.networks.layers import Conv, LayerNorm, Linear, join
from jaxflow.ops.attention import attend
from jaxflow.ops.sampling import pixel_grid
from jaxflow.weights.fill import KeyLayout, unfilled

WIDTH = 128
_LATENTS = 8
_CONTEXT = 64  # channels of the context that guide the attention between cells
_PATCH = 8
_REDUCTION = 4
_PIECES = 8

MEMORY_KEYS: KeyLayout = (
    *((rf"patch_embed\.convs\.{index}\.", f"patch_embed.proj.{2 * index}.") for index in range(3)),
    *((rf"patch_embed\.mix\.{index}\.", f"patch_embed.ffn_with_coord.{2 * index}.") for index in range(2)),
    (r"rounds\.(\d)\.latent_layer\.", r"encoder_layers.\1."),
    (r"rounds\.(\d)\.", r"vertical_encoder_layers.\1."),
)


class PatchEmbedding(nnx.Module):
    def __init__(self) -> None:
        self.convs = nnx.List([Conv(c, out, 6, stride=2, padding=2) for c, out in ((1, 16), (16, 32), (32, 64))])
        self.mix = nnx.List([Conv(WIDTH, WIDTH, 1), Conv(WIDTH, WIDTH, 1)])
        self.norm = LayerNorm(WIDTH)

    def __call__(self, maps: Float[Array, "cells h w"]) -> Float[Array, "cells patches 128"]:
        x = self.convs[0](pad_to(maps[..., None], _PATCH))
        for layer in self.convs[1:]:
            x = layer(jax.nn.relu(x))
        place = position_code(_PATCH * pixel_grid(size_of(x)) + _PATCH / 2, x.shape[-1])
        x = self.mix[0](join(x, jnp.broadcast_to(place, x.shape)))
        return self.norm(tokens(self.mix[1](jax.nn.relu(x))))


class GuidedAttention(nnx.Module):
    """Attention between cells, each latent on its own. Queries and keys also see the context; values do not."""

    def __init__(self, key_width: int) -> None:
        self.context_proj, self.proj = Linear(256, _CONTEXT), Linear(WIDTH, WIDTH)
        self.q, self.k, self.v = Linear(WIDTH + _CONTEXT, WIDTH), Linear(key_width, WIDTH), Linear(WIDTH, WIDTH)

    def guided(
        self, x: Float[Array, "latents h w c"], context: Float[Array, "h w 256"]
    ) -> Float[Array, "latents h w _"]:
        return join(x, jnp.broadcast_to(self.context_proj(context), (*x.shape[:-1], _CONTEXT)))


class LocalAttention(GuidedAttention):
    def __init__(self) -> None:
        super().__init__(WIDTH + _CONTEXT)

    def __call__(self, x: Float[Array, "latents h w c"], context: Array) -> Float[Array, "latents h w c"]:
        guided = add_position(to_windows(self.guided(x, context)), tokens(pixel_grid((WINDOW, WINDOW))))
        attended = attend(self.q(guided), self.k(guided), self.v(to_windows(x)), HEADS)
        return self.proj(from_windows(attended, size_of(x)))


class GlobalAttention(GuidedAttention):
    """Unlike the one in Twins, its coarser grid pads leftover cells."""

    def __init__(self) -> None:
        super().__init__(WIDTH)
        self.sr_key = Conv(WIDTH + _CONTEXT, WIDTH, _REDUCTION, stride=_REDUCTION, padding=0)
        self.sr_value = Conv(WIDTH, WIDTH, _REDUCTION, stride=_REDUCTION, padding=0)
        self.norm = LayerNorm(WIDTH)

    def __call__(self, x: Float[Array, "latents h w c"], context: Array) -> Float[Array, "latents h w c"]:
        guided = self.guided(x, context)
        query = self.q(add_position(guided, pixel_grid(size_of(x))))
        reduced = self.norm(self.sr_key(pad_to(guided, _REDUCTION)))
        key = self.k(add_position(reduced, _REDUCTION * pixel_grid(size_of(reduced))))
        value = self.v(self.norm(self.sr_value(pad_to(x, _REDUCTION))))
        return self.proj(attend(tokens(query), tokens(key), tokens(value), HEADS)).reshape(x.shape)


class Round(nnx.Module):
    def __init__(self) -> None:
        self.latent_layer = TokenLayer(WIDTH)
        self.local_block, self.global_block = Block(LocalAttention(), WIDTH), Block(GlobalAttention(), WIDTH)

    @jax.jit  # traced once for the three rounds
    def __call__(
        self, latents: Float[Array, "cells 8 c"], context: Float[Array, "h w 256"]
    ) -> Float[Array, "cells 8 c"]:
        images = _in_pieces(self.latent_layer, latents).swapaxes(0, 1).reshape(_LATENTS, *size_of(context), WIDTH)
        images = _in_pieces(lambda some: self.global_block(self.local_block(some, context), context), images)
        return tokens(images).swapaxes(0, 1)


class CostEncoder(nnx.Module):
    def __init__(self) -> None:
        self.patch_embed, self.latent_tokens = PatchEmbedding(), unfilled(1, _LATENTS, WIDTH)
        self.input_layer = TokenLayer(WIDTH)
        self.rounds = nnx.List([Round() for _ in range(3)])

    def __call__(
        self, maps: Float[Array, "cells h w"], context: Float[Array, "h w 256"]
    ) -> Float[Array, "cells 8 128"]:
        first = _in_pieces(lambda some: self.input_layer(self.latent_tokens[...], self.patch_embed(some)), maps)
        latents = first
        for one_round in self.rounds:
            latents = one_round(latents, context)
        return latents + first


def _in_pieces(function: Callable[[Array], Array], x: Array) -> Array:
    """A function that treats the items of x alike, on a piece at a time, and again in the backward pass.

    At KITTI's size the gradient would otherwise need 35 GB. `jax.checkpoint` alone saves none of that on a CPU.
    """
    pieces = jnp.pad(x, [(0, -len(x) % _PIECES)] + [(0, 0)] * (x.ndim - 1)).reshape(_PIECES, -1, *x.shape[1:])
    results = jax.lax.map(jax.checkpoint(function), pieces)
    return results.reshape(-1, *results.shape[2:])[: len(x)]
