"""One pure step of patch training, in two parts: what the settings of a seed share, and each one's update.

Every random draw derives from the seed and the step. With several pipelines, the patch attacks all at once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key, PRNGKeyArray, UInt8

from jaxflow.arrays import Frames, Patch, Scalar, size_of
from jaxflow.attack.cropping import random_crop
from jaxflow.attack.losses import DISTANCES, feature_loss, masked_mean, roughness, target_flow
from jaxflow.attack.optimizers import Rule, colour_of, descend, initial_moments, parameters_of, rate_at
from jaxflow.attack.physical import filmed, unprintability
from jaxflow.attack.placement import outside
from jaxflow.attack.recipe import Attack
from jaxflow.data.dataset import unit_range
from jaxflow.defenses import Pipeline
from jaxflow.ops.batching import over_axis

_CROP, _TARGET, _POSE = range(3)  # a step's streams of random numbers


class Clock(NamedTuple):
    step: Int[Array, ""]
    steps: Int[Array, ""]
    update: Int[Array, ""]  # within the step


class Reference(NamedTuple):
    """What an update needs of one pipeline's answer to the clean frames."""

    target: Array  # a flow to approach, or features to depart from
    flow: Array | None  # for a patch that moves with the scene


class Batch(NamedTuple):
    frames: Float[Array, "*n batch t h w 3"]
    references: list[Reference]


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
    """Crop the frames, and derive the targets from the defended clean ones."""

    def reference(pipeline: Pipeline, frames: Frames, key: PRNGKeyArray) -> Reference:
        frames, defense_key = frames[-pipeline.frame_count :], jax.random.fold_in(key, 0)
        flow = pipeline(frames, key=defense_key)
        if attack.distance == "features":
            target = pipeline.features(frames, key=defense_key)
        else:
            target = target_flow(attack.target, attack.target_scale, key, flow)
        return Reference(target, flow if attack.placement.physical.moving else None)

    def example(pixels: Array, crop_key: PRNGKeyArray, target_key: PRNGKeyArray) -> Batch:
        frames = unit_range(pixels)
        if attack.crop or attack.augment:
            frames = random_crop(crop_key, frames, attack.crop or size_of(frames), attack.augment)
        return Batch(frames, [reference(pipeline, frames, target_key) for pipeline in pipelines])

    return over_axis(example)(pixels, *(_keys(clock, seed, stream, attack.batch) for stream in (_CROP, _TARGET)))


def update(
    pipelines: Sequence[Pipeline], attack: Attack, clock: Clock, seed: Int[Array, ""], batch: Batch, run: Run
) -> tuple[Run, Scalar]:
    """One descent on the loss, whose value before it is returned.

    An update whose loss or gradient is not finite leaves the run as it was, and its loss is NaN.
    """
    stream = _POSE + (0 if attack.protocol == "ranjan" else clock.update)
    keys = _keys(clock, seed, stream, attack.draws * attack.batch).reshape(attack.draws, attack.batch)

    def example_loss(patch: Patch, key: PRNGKeyArray, example: Batch) -> Scalar:
        pairs = zip(pipelines, example.references, strict=True)
        return jnp.mean(jnp.stack([_loss(*pair, attack, patch, key, example.frames) for pair in pairs]))

    def loss_of(parameters: Array) -> Scalar:
        patch = run._replace(parameters=parameters).patch(attack)
        loss = over_axis(lambda keys: over_axis(example_loss, shared=1)(patch, keys, batch))(keys).mean()
        if attack.penalty_order:
            loss += attack.penalty_weight * roughness(patch, attack.penalty_order)
        return loss + attack.printability * unprintability(patch) if attack.printability else loss

    loss, gradient = jax.value_and_grad(loss_of)(run.parameters)
    rate = rate_at(run.rule, clock.step, clock.steps)
    stepped = Run(run.rule, *descend(run.rule, rate, run.parameters, gradient, run.moments))
    finite = jnp.isfinite(loss) & jnp.isfinite(gradient).all()
    return jax.tree.map(lambda new, old: jnp.where(finite, new, old), (stepped, loss), (run, jnp.nan))


def _loss(
    pipeline: Pipeline, reference: Reference, attack: Attack, patch: Patch, key: PRNGKeyArray, frames: Frames
) -> Scalar:
    frames, physical = frames[-pipeline.frame_count :], attack.placement.physical
    defense_key = jax.random.fold_in(key, 3)
    overlay = attack.placement.place(key, patch, size_of(frames))
    _, film = filmed(physical, key, overlay, reference.flow, len(frames))
    if attack.distance == "features":
        return feature_loss(pipeline.features(frames, film, defense_key), reference.target, outside(overlay))
    distances = DISTANCES[attack.distance](pipeline(frames, film, defense_key), reference.target)
    return masked_mean(distances, outside(overlay) | (attack.protocol == "ranjan"))


def _keys(clock: Clock, seed: Array, stream: int | Array, count: int) -> Key[Array, " count"]:
    step_key = jax.random.fold_in(jax.random.key(seed), clock.step)
    return jax.random.split(jax.random.fold_in(step_key, stream), count)
