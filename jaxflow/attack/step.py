"""One pure step of patch training, in two parts: what the settings of a seed share, and each one's update.

Every random draw derives from the seed and the step. With several pipelines, the patch attacks all at once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key, PRNGKeyArray, UInt8

from jaxflow.arrays import Flow, Frames, Patch, Scalar, size_of
from jaxflow.attack.cropping import random_crop
from jaxflow.attack.losses import DISTANCES, masked_mean, roughness, target_flow
from jaxflow.attack.optimizers import Rule, colour_of, descend, initial_moments, parameters_of, rate_at
from jaxflow.attack.placement import outside
from jaxflow.attack.recipe import Attack
from jaxflow.data.dataset import unit_range
from jaxflow.defenses import Pipeline

_CROP, _TARGET, _POSE = range(3)  # a step's streams of random numbers


class Clock(NamedTuple):
    step: Int[Array, ""]
    steps: Int[Array, ""]
    update: Int[Array, ""]  # within the step


class Batch(NamedTuple):
    frames: Float[Array, "*n batch t h w 3"]
    targets: Float[Array, "*n batch pipelines h w 2"]


class Run(NamedTuple):
    """The state of one patch in training."""

    rule: Rule
    parameters: Float[Array, "*n rows columns 3"]
    moments: tuple

    @classmethod
    def start(cls, attack: Attack, rule: Rule, seed: Int[Array, ""]) -> "Run":
        parameters = parameters_of(rule, attack.first_patch(seed)[..., :3])
        if isinstance(attack.start, str) and attack.start == "zero":
            parameters = jnp.zeros_like(parameters)
        return cls(rule, parameters, initial_moments(parameters))

    def patch(self, attack: Attack) -> Patch:
        return jnp.concatenate([colour_of(self.rule, self.parameters), attack.first_patch(0)[..., 3:]], -1)


def prepare(
    pipelines: Sequence[Pipeline],
    attack: Attack,
    clock: Clock,
    seed: Int[Array, ""],
    pixels: UInt8[Array, "batch t h w 3"],
) -> Batch:
    """Crop the frames, and derive the targets from their defended clean flow."""

    def example(pixels: Array, crop_key: PRNGKeyArray, target_key: PRNGKeyArray) -> tuple[Frames, Array]:
        frames = unit_range(pixels)
        if attack.crop or attack.augment:
            frames = random_crop(crop_key, frames, attack.crop or size_of(frames), attack.augment)
        cleans = (pipeline(frames[-pipeline.frame_count :]) for pipeline in pipelines)
        return frames, jnp.stack([target_flow(attack.target, attack.target_scale, target_key, f) for f in cleans])

    return Batch(*jax.vmap(example)(pixels, *(_keys(attack, clock, seed, stream) for stream in (_CROP, _TARGET))))


def update(
    pipelines: Sequence[Pipeline], attack: Attack, clock: Clock, seed: Int[Array, ""], batch: Batch, run: Run
) -> tuple[Run, Scalar]:
    """Pull the attacked flow towards the target. Returns the loss before the update.

    An update whose loss or gradient is not finite leaves the run as it was, and its loss is NaN.
    """
    ranjan = attack.protocol == "ranjan"
    keys = _keys(attack, clock, seed, _POSE + (0 if ranjan else clock.update))

    def example_loss(patch: Patch, key: PRNGKeyArray, frames: Frames, targets: Array) -> Scalar:
        overlay = attack.placement.place(key, patch, size_of(frames))

        def distance(pipeline: Pipeline, target: Flow) -> Scalar:
            distances = DISTANCES[attack.distance](pipeline(frames[-pipeline.frame_count :], overlay), target)
            return masked_mean(distances, outside(overlay) | ranjan)

        return jnp.mean(jnp.stack(list(map(distance, pipelines, targets))))

    def loss_of(parameters: Array) -> Scalar:
        patch = run._replace(parameters=parameters).patch(attack)
        loss = jax.vmap(example_loss, (None, 0, 0, 0))(patch, keys, *batch).mean()
        return loss + attack.penalty_weight * roughness(patch, attack.penalty_order) if attack.penalty_order else loss

    loss, gradient = jax.value_and_grad(loss_of)(run.parameters)
    rate = rate_at(run.rule, clock.step, clock.steps)
    stepped = Run(run.rule, *descend(run.rule, rate, run.parameters, gradient, run.moments))
    finite = jnp.isfinite(loss) & jnp.isfinite(gradient).all()
    return jax.tree.map(lambda new, old: jnp.where(finite, new, old), (stepped, loss), (run, jnp.nan))


def _keys(attack: Attack, clock: Clock, seed: Array, stream: int | Array) -> Key[Array, " batch"]:
    """One for each example of the batch."""
    step_key = jax.random.fold_in(jax.random.key(seed), clock.step)
    return jax.random.split(jax.random.fold_in(step_key, stream), attack.batch)
