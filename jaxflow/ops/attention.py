"""Multi-head attention."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_FEW_PAIRS = 64  # of queries and keys; a matrix product this small costs more to start than to do


def attention_weights(
    scores: Float[Array, "*n keys"], width: int, bias: Float[Array, "*m keys"] | None = None
) -> Float[Array, "*n keys"]:
    """The softmax of dot products between vectors of this width, computed in float32. A bias adds to its logits."""
    logits = scores.astype(jnp.float32) * width**-0.5
    if bias is not None:
        logits += jnp.broadcast_to(bias, logits.shape)
    return jax.nn.softmax(logits).astype(scores.dtype)


def attend(
    query: Float[Array, "*#n queries c"], key: Float[Array, "*#n keys c"], value: Float[Array, "*#n keys c"], heads: int
) -> Float[Array, "*#n queries c"]:
    """Each head takes one run of consecutive channels."""
    q, k, v = (x.reshape(*x.shape[:-1], heads, -1) for x in (query, key, value))
    # Not for a single item, where nothing is gained and XLA's CPU backend has given wrong sums.
    if query.shape[-2] * key.shape[-2] <= _FEW_PAIRS and key[..., 0, 0].size > 1:
        scores = jnp.sum(q[..., :, None, :, :] * k[..., None, :, :, :], -1)
        weights = attention_weights(scores.swapaxes(-1, -2), q.shape[-1]).swapaxes(-1, -2)
        mixed = jnp.sum(weights[..., None] * v[..., None, :, :, :], -3)
    else:
        weights = attention_weights(jnp.einsum("...qhd,...khd->...hqk", q, k), q.shape[-1])
        mixed = jnp.einsum("...hqk,...khd->...qhd", weights, v)
    return mixed.reshape(*mixed.shape[:-2], -1)
