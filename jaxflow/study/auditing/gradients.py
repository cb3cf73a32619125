"""Whether the gradients that an attack follows are those of the function that it attacks."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxflow.arrays import Frames
from jaxflow.defenses import Pipeline
from jaxflow.evaluation.scoring import full_precision
from jaxflow.threats import Perturbation

_STEPS = (1e-2, 2e-3)  # in colour. Kinks spoil the larger and rounding the smaller, so the better one counts.
_DIRECTIONS = 4
_TOLERANCE = 0.25
_VANISHING = 1e-12


class GradientCheck(NamedTuple):
    finite: bool
    zero: bool
    mismatch: float  # between the slopes that the gradient predicts and finite differences: 0 is none, 1 is total

    @property
    def complaint(self) -> str | None:
        if not self.finite:
            return "gradient is not finite"
        if self.zero:
            return "gradient is zero on the whole patch"
        if self.mismatch > _TOLERANCE:
            return f"gradient disagrees with finite differences by {self.mismatch:.0%}"
        return None


def check_network(pipeline: Pipeline, frames: Frames, threat: Perturbation, key: PRNGKeyArray) -> GradientCheck:
    """The network alone, so that its own stop-gradients are not blamed on a defense."""
    return _check(lambda pipeline, pasted: pipeline.network(pasted), pipeline, frames, threat, key)


def check_defense(pipeline: Pipeline, frames: Frames, threat: Perturbation, key: PRNGKeyArray) -> GradientCheck:
    return _check(lambda pipeline, pasted: pipeline.defended(pasted, key=key), pipeline, frames, threat, key)


def _check(
    function: Callable, pipeline: Pipeline, frames: Frames, threat: Perturbation, key: PRNGKeyArray
) -> GradientCheck:
    """Along random directions within the patch, each weighted by the change that it causes.

    A random weighting would leave two sums of noise to compare.
    """
    pasted, on_black, on_white = (threat.apply(scene, key)[0] for scene in (frames, 0 * frames, 0 * frames + 1))
    inside = (on_white - on_black < 0.01) & (pasted > max(_STEPS)) & (pasted < 1 - max(_STEPS))

    @jax.jit
    def value_and_pull(pipeline: Pipeline, x: Array, weights: Array) -> tuple[Array, Array]:
        value, pull_back = jax.vjp(lambda x: function(pipeline, x), x)
        return value, pull_back(weights)[0]

    value = jax.jit(function)
    errors, gradients = np.zeros((len(_STEPS), 2)), []
    with full_precision():
        weights = jnp.ones_like(value(pipeline, pasted))
        gradients.append(value_and_pull(pipeline, pasted, weights)[1])
        for index, direction_key in enumerate(jax.random.split(key, _DIRECTIONS)):
            direction = inside * jax.random.rademacher(direction_key, (1, *frames.shape[1:]), jnp.float32)
            step = _STEPS[index % len(_STEPS)]
            ahead, behind = (value(pipeline, pasted + way * direction) for way in (step, -step))
            slope = (ahead - behind) / (2 * step)
            gradients.append(value_and_pull(pipeline, pasted, slope)[1])
            measured, predicted = float(jnp.sum(slope**2)), float(jnp.sum(gradients[-1] * direction))
            errors[index % len(_STEPS)] += abs(measured - predicted), max(abs(measured), abs(predicted))
    found = np.stack(gradients)[:, np.asarray(inside)]
    # A function that stands still along every direction, though its gradient does not, is a total mismatch.
    mismatch = min(error / total if total > 0 else float(found.any()) for error, total in errors)
    return GradientCheck(bool(np.isfinite(found).all()), bool((np.abs(found) < _VANISHING).all()), min(mismatch, 1.0))
