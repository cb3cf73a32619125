"""One pure step of training, in two parts: what the settings of a seed share, and each one's update.

Every random draw derives from the seed and the step. With several pipelines, the threat attacks all at once.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key, PRNGKeyArray, UInt8

from jaxflow.arrays import Frames, Scalar, size_of
from jaxflow.attack.cropping import random_crop
from jaxflow.attack.objective import Objective
from jaxflow.attack.optimizers import OptimizerParameters, descend, parameters_of, project, rate_at, variables_of
from jaxflow.data.dataset import unit_range
from jaxflow.defenses import Pipeline
from jaxflow.ops.batching import over_axis
from jaxflow.threats.evasion import penalty_share

_CROP, _TARGET, _POSE = range(3)  # a step's streams of random numbers


class StepCounter(NamedTuple):
    step: Int[Array, ""]
    steps: Int[Array, ""]
    update: Int[Array, ""]  # within the step


class Batch(NamedTuple):
    frames: Float[Array, "*n batch t h w 3"]
    references: list[tuple]  # for each pipeline, the loss's reference and, if the threat needs it, the clean flow


class RunState(NamedTuple):
    setting: OptimizerParameters
    variables: Array
    moments: tuple
    evidence: Any = ()  # what an evasion has learned about the defense


def first_state(objective: Objective, optimizers: tuple, setting: OptimizerParameters, seed: Array) -> RunState:
    variables = variables_of(setting, objective.threat.init(jax.random.key(seed)))
    variables = jnp.zeros_like(variables) if objective.from_zero else variables
    moments = tuple(optimizer.init(variables) for optimizer in optimizers)
    return RunState(setting, variables, moments, objective.evasion.init() if objective.evasion else ())


def prepare(objective: Objective, counter: StepCounter, seed: Array, pixels: UInt8[Array, "batch t h w 3"]) -> Batch:
    """Crop the frames, and derive the references from the defended clean ones."""
    sampling = objective.sampling

    def reference(pipeline: Pipeline, frames: Frames, key: PRNGKeyArray) -> tuple:
        frames = frames[-pipeline.frame_count :]
        flow = pipeline(frames, jax.random.fold_in(key, 0))
        return objective.loss.reference(pipeline, frames, flow, key), flow if objective.threat.needs_flow else None

    def example(pixels: Array, crop_key: PRNGKeyArray, target_key: PRNGKeyArray) -> Batch:
        frames = unit_range(pixels)
        if sampling.crop or sampling.augment:
            frames = random_crop(crop_key, frames, sampling.crop or size_of(frames), sampling.augment)
        return Batch(frames, [reference(pipeline, frames, target_key) for pipeline in objective.pipelines])

    return over_axis(example)(pixels, *(_keys(counter, seed, stream, sampling.batch) for stream in (_CROP, _TARGET)))


def update(
    objective: Objective, optimizers: tuple, counter: StepCounter, seed: Array, batch: Batch, run: RunState
) -> tuple[RunState, Scalar]:
    """Take the gradient, step and project. Returns the new state, and the loss before the update.

    An update whose loss or gradient is not finite leaves the run as it was, and its loss is NaN.
    """
    threat, sampling, evasion = objective.threat, objective.sampling, objective.evasion
    stream = _POSE + (0 if sampling.keep_pose else counter.update)
    keys = _keys(counter, seed, stream, sampling.draws * sampling.batch).reshape(sampling.draws, sampling.batch)

    def example_loss(parameters: Array, key: PRNGKeyArray, example: Batch) -> tuple[Scalar, tuple]:
        """Also returns what the evasion saw of the defense, which all the pipelines share."""
        losses = []
        for pipeline, (reference, flow) in zip(objective.pipelines, example.references, strict=True):
            clean = example.frames[-pipeline.frame_count :]
            attacked, visible = threat.apply(parameters, clean, key, flow)
            inputs = attacked, jax.random.fold_in(key, 3), clean
            losses.append(objective.loss(pipeline, inputs, visible, reference))
        penalty, seen = evasion(run.evidence, pipeline, inputs, visible) if evasion else (0, ())
        return jnp.mean(jnp.stack(losses)) + penalty * penalty_share(counter.step / counter.steps), seen

    def loss_of(variables: Array) -> tuple[Scalar, tuple]:
        parameters = parameters_of(run.setting, variables)
        losses, seen = over_axis(lambda keys: over_axis(example_loss, shared=1)(parameters, keys, batch))(keys)
        return losses.mean() + threat.penalty(parameters), jax.tree.map(lambda each: each.mean((0, 1)), seen)

    (loss, seen), gradient = jax.value_and_grad(loss_of, has_aux=True)(run.variables)
    rate = rate_at(run.setting, counter.step, counter.steps)
    variables, moments = descend(optimizers, run.setting, rate, run.variables, gradient, run.moments)
    evidence = evasion.learn(run.evidence, seen) if evasion else ()
    stepped = RunState(run.setting, project(threat, run.setting, variables), moments, evidence)
    finite = jnp.isfinite(loss) & jnp.isfinite(gradient).all()
    return jax.tree.map(lambda new, old: jnp.where(finite, new, old), (stepped, loss), (run, jnp.nan))


def _keys(counter: StepCounter, seed: Array, stream: int | Array, count: int) -> Key[Array, " count"]:
    step_key = jax.random.fold_in(jax.random.key(seed), counter.step)
    return jax.random.split(jax.random.fold_in(step_key, stream), count)
