"""Who attacks the network while it learns: a pool of universal patches, or a threat to single pairs."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxflow.arrays import Frames, Mask
from jaxflow.data import Example, GroundTruth, unit_range
from jaxflow.data.loader import prefetch
from jaxflow.defenses import Pipeline
from jaxflow.hardening.batches import Batch
from jaxflow.networks import Network
from jaxflow.ops.distances import unit_rms
from jaxflow.ops.loops import falling_rate
from jaxflow.threats import PatchThreat

_MOMENTUM = 0.8
_RATES = (0.09, 0.02)  # of a patch's first step and of its last
_LIFE = 150  # steps, after which a patch starts again from noise


class Pool(NamedTuple):
    """A patch for each place in the batch."""

    colours: Float[Array, "*n rows columns 3"]
    momenta: Float[Array, "*n rows columns 3"]
    ages: Int[Array, "*n"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PoolAdversary:
    """Its patches step along the gradient that the network's own backward pass leaves, so they cost nearly nothing."""

    threat: PatchThreat
    key: PRNGKeyArray

    def first_pool(self, count: int) -> Pool:
        """Their ages are spread, so that they start again in turn."""
        colours = jax.vmap(self.threat.init)(jax.random.split(self.key, count))
        return Pool(colours, jnp.zeros_like(colours), jnp.arange(count) * _LIFE // count)

    @jax.jit
    def attack(self, pool: Pool, batch: Batch) -> tuple[Array, Array]:
        return jax.vmap(self._paste)(pool.colours, batch)

    @jax.jit
    def learn(self, pool: Pool, batch: Batch, gradients: Float[Array, "n t h w 3"]) -> Pool:
        """Raise the loss, given its gradient with respect to the attacked frames."""

        def step(patch: Pool, example: Batch, frames_gradient: Frames) -> Pool:
            _, pull_back, _ = jax.vjp(lambda colours: self._paste(colours, example), patch.colours, has_aux=True)
            momentum = _MOMENTUM * patch.momenta + unit_rms(pull_back(frames_gradient)[0])
            colours = patch.colours + falling_rate(*_RATES, patch.ages / _LIFE) * jnp.sign(momentum)
            stepped = Pool(self.threat.project(colours), momentum, patch.ages + 1)
            noise = self.threat.init(jax.random.fold_in(jax.random.fold_in(self.key, example.draws), 1))
            fresh = Pool(noise, jnp.zeros_like(noise), jnp.zeros_like(patch.ages))
            return jax.tree.map(lambda old, new: jnp.where(stepped.ages < _LIFE, old, new), stepped, fresh)

        return jax.vmap(step)(pool, batch, gradients)

    def _paste(self, colours: Array, example: Batch) -> tuple[Frames, Mask]:
        pose_key = jax.random.fold_in(self.key, example.draws)
        return self.threat.apply(colours, unit_range(example.pixels), pose_key, jnp.asarray(example.flow))


class PairAdversary(NamedTuple):
    """Attacks each pair anew, with the flow that the network is to learn for its ground truth."""

    function: Callable[[Pipeline, Frames, PRNGKeyArray, Example], tuple[Frames, Mask]]
    key: PRNGKeyArray

    def attack(self, network: Network, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The devices take the pairs in turn, as in scoring, so the threat need not work under `jit`."""
        devices, (pixels, flows, _, draws) = jax.local_devices(), jax.device_get(batch)
        pipelines = [jax.device_put(Pipeline(network), device) for device in devices[: len(draws)]]

        def attack_one(place: int) -> Any:
            truth = GroundTruth(flows[place], np.ones(flows.shape[1:3], bool))
            example, turn = Example(f"{draws[place]} of the training", pixels[place], truth), place % len(devices)
            with jax.default_device(devices[turn]):
                key = jax.random.fold_in(self.key, draws[place])
                return jax.device_get(self.function(pipelines[turn], unit_range(pixels[place]), key, example))

        attacked, visible = zip(*prefetch(attack_one, range(len(draws)), threads=len(devices)), strict=True)
        return np.stack(attacked), np.stack(visible)
