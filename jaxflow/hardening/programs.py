"""The compiled parts of a step of fine-tuning, spread over this host's devices.

They take the network flattened, as its weights and its structure, since walking it at each call is slow.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array

from jaxflow.arrays import Scalar
from jaxflow.data import unit_range
from jaxflow.hardening.batches import Batch
from jaxflow.hardening.loss import pair_loss
from jaxflow.ops.batching import over_axis

EVERYWHERE, BY_PAIR = PartitionSpec(), PartitionSpec("pairs")
OPTIMIZER = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(1.0))


@jax.jit(static_argnums=(0, 1))
def labelled(mesh: Mesh, structure: Any, weights: list[Array], batch: Batch) -> Batch:
    """The batch with the flow of the network on its clean frames, wherever the ground truth is unknown."""

    def on_device(weights: list[Array], batch: Batch) -> Batch:
        network = jax.tree.unflatten(structure, weights)
        own = over_axis(lambda pixels: network(unit_range(pixels)))(batch.pixels)
        return batch._replace(flow=jnp.where(batch.known[..., None], batch.flow, own))

    specs = EVERYWHERE, BY_PAIR
    return jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=BY_PAIR, check_vma=False)(weights, batch)


@jax.jit(static_argnums=(0, 1))
def gradients(
    mesh: Mesh, structure: Any, weights: list[Array], batch: Batch, attacked: Array, visible: Array
) -> tuple[tuple[Scalar, list[Array]], Array]:
    """The mean loss with its gradient for the weights; and the gradient for the attacked frames."""

    def on_device(weights: list[Array], batch: Batch, attacked: Array, visible: Array) -> tuple[tuple, Array]:
        def loss(weights: list[Array], attacked: Array) -> Scalar:
            one = functools.partial(pair_loss, jax.tree.unflatten(structure, weights))
            return over_axis(one)(jax.vmap(unit_range)(batch.pixels), attacked, visible, batch.flow).mean()

        value, (of_weights, of_frames) = jax.value_and_grad(loss, (0, 1))(weights, attacked)
        return jax.lax.pmean((value, of_weights), "pairs"), of_frames

    inputs, outputs = (EVERYWHERE, BY_PAIR, BY_PAIR, BY_PAIR), (EVERYWHERE, BY_PAIR)
    spread = jax.shard_map(on_device, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)
    return spread(weights, batch, attacked, visible)


@jax.jit
def descend(weights: list[Array], moments: Any, parts: list[tuple], rate: Any) -> tuple[list[Array], Any, Scalar]:
    """Step along the mean of the parts' gradients. If that is not finite, nothing changes and the loss is NaN."""
    loss, gradient = jax.tree.map(lambda *values: sum(values) / len(values), *parts)
    steps, new_moments = OPTIMIZER.update(gradient, moments)
    stepped = [weight + rate * step for weight, step in zip(weights, steps, strict=True)], new_moments, loss
    finite = jnp.isfinite(loss + optax.tree.norm(gradient))
    return jax.tree.map(lambda new, old: jnp.where(finite, new, old), stepped, (weights, moments, jnp.nan))
