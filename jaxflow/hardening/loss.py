"""What fine-tuning minimises: the error on the attacked frames and on the clean ones."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxflow.arrays import Flow, Frames, Mask, Scalar
from jaxflow.networks import Network
from jaxflow.ops.distances import floored_length, masked_mean

_DECAY = 0.8  # RAFT's weight of a prediction, beside the next one


def pair_loss(network: Network, clean: Frames, attacked: Frames, visible: Mask, flow: Flow) -> Scalar:
    """The logarithm keeps a pair on which the attack succeeds from drowning out the others."""
    on_clean, on_attacked = jax.vmap(network.predictions)(jnp.stack([clean, attacked]))
    clean_error = sequence_error(on_clean, flow, jnp.ones_like(visible))
    return jnp.log1p(clean_error) + jnp.log1p(sequence_error(on_attacked, flow, visible))


def sequence_error(predictions: Float[Array, "stages h w 2"], flow: Flow, counted: Mask) -> Scalar:
    """The EPE of a recurrent network's predictions, in a mean that favours the later ones."""
    errors = jax.vmap(lambda predicted: masked_mean(floored_length(predicted - flow), counted))(predictions)
    return jnp.average(errors, weights=_DECAY ** jnp.arange(len(errors))[::-1])
