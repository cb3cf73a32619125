"""GMFlow's transformer, in which the features of each frame attend to their own and to the other frame's."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxflow.arrays import Features, Size, size_of
from jaxflow.networks.layers import LayerNorm, Linear, gelu, join
from jaxflow.ops.attention import attention_weights
from jaxflow.ops.sampling import pixel_grid
from jaxflow.ops.windows import Windows
from jaxflow.weights.fill import KeyLayout

type Tokens = Float[Array, "2 windows cells c"]
type Bias = Float[Array, "windows cells cells"] | None

WIDTH = 128
_BLOCKS = 6

TRANSFORMER_KEYS: KeyLayout = (
    (r"\.cross_attn\.", ".cross_attn_ffn."),
    (r"\.fc1\.", ".cross_attn_ffn.mlp.0."),
    (r"\.fc2\.", ".cross_attn_ffn.mlp.2."),
    (r"\.mlp_norm\.", ".cross_attn_ffn.norm2."),
)


def sine_positions(size: Size, width: int) -> Float[Array, "h w width"]:
    """DETR's code: for y and then x, each scaled to (0, 2π], a sine and a cosine at each of width / 4 frequencies."""
    turns = (pixel_grid(size)[..., ::-1] + 1) / jnp.array([[size]])
    frequencies = 2 * jnp.pi * 10_000 ** -jnp.linspace(0, 1, width // 4, endpoint=False)
    angles = turns[..., None] * frequencies[None, None, None]
    return jnp.stack([jnp.sin(angles), jnp.cos(angles)], -1).reshape(*size, width)


class Attention(nnx.Module):
    """One head within each window. It gives the normalised message, without the residual."""

    def __init__(self) -> None:
        self.q_proj, self.k_proj, self.v_proj, self.merge = (Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.norm1 = LayerNorm(WIDTH)

    def __call__(self, x: Tokens, source: Tokens, bias: Bias) -> Tokens:
        weights = attention_weights(self.q_proj(x) @ self.k_proj(source).mT, WIDTH, bias)
        return self.norm1(self.merge(weights @ self.v_proj(source)))


class Block(nnx.Module):
    def __init__(self) -> None:
        self.self_attn, self.cross_attn = Attention(), Attention()
        self.fc1, self.fc2 = Linear(2 * WIDTH, 8 * WIDTH, bias=False), Linear(8 * WIDTH, WIDTH, bias=False)
        self.mlp_norm = LayerNorm(WIDTH)

    @functools.partial(jax.jit, static_argnames="windows")  # so that alike blocks are traced once
    def __call__(self, features: Features, windows: Windows) -> Features:
        x, bias = windows.split(features), windows.bias()
        other = x[::-1]  # the other frame is read as it was before its self-attention
        x += self.self_attn(x, x, bias)
        message = self.cross_attn(x, other, bias)
        return windows.merge(x + self.mlp_norm(self.fc2(gelu(self.fc1(join(x, message))))))


class Transformer(nnx.Module):
    def __init__(self) -> None:
        self.layers = nnx.List([Block() for _ in range(_BLOCKS)])

    def __call__(self, features: Features, splits: int) -> Features:
        """Positions count from the corner of each window, and every second block shifts the windows."""
        size = size_of(features)
        positions = sine_positions(Windows(size, splits).window, WIDTH)
        features += jnp.tile(positions, (1, splits, splits, 1)).astype(features.dtype)
        for index, block in enumerate(self.layers):
            features = block(features, Windows(size, splits, shifted=index % 2 == 1))
        return features
