"""What an attack on one pair is after: a flow far from a reference, or near a target."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxflow.arrays import Flow, Frames, Mask, Scalar, Size, size_of
from jaxflow.data import GroundTruth, read_flow
from jaxflow.defenses import Pipeline
from jaxflow.errors import InputError, check_choice
from jaxflow.ops.distances import cosine_similarity, floored_length, masked_mean

TARGETS, REFERENCES = ("zero", "negated"), ("truth", "clean")
_NUDGE = 1e-3  # The distance from the clean flow has no gradient at the clean flow itself.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Goal:
    """All its fields are arrays, so that all attacks on a network share one compiled gradient."""

    flow: Array
    counted: Array  # the pixels whose flow is known, and which no patch covers
    away: Array  # true if the attack leaves this flow, and false if it approaches it
    cosine_weighted: Array = dataclasses.field(default_factory=lambda: jnp.array(False))

    def __call__(self, flow: Flow) -> tuple[Scalar, Scalar]:
        """What the attack's gradient raises, and its score: the mean EPE, which is negated for a target."""
        distance = jnp.where(self.away, 1, -1) * floored_length(flow - self.flow)
        alike = jax.lax.stop_gradient(cosine_similarity(jax.nn.softmax(flow), jax.nn.softmax(self.flow)))
        weight = jnp.where(self.cosine_weighted, jnp.where(self.away, alike, 1 - alike), 1)
        return masked_mean(weight * distance, self.counted), masked_mean(distance, self.counted)

    def within(self, visible: Mask) -> "Goal":
        return dataclasses.replace(self, counted=self.counted & visible)


def goal_of(pipeline: Pipeline, frames: Frames, truth: GroundTruth | None, target: Any, reference: str) -> Goal:
    """Approach the target if there is one. Otherwise leave the ground truth, or the undefended clean flow."""
    check_choice("reference", reference, REFERENCES)
    if target is not None:
        return Goal(*target_flow(pipeline, frames, target), jnp.array(False))
    if truth is not None and reference == "truth":
        return Goal(*_at_size(truth, size_of(frames)), jnp.array(True))
    nudged = (1 - _NUDGE) * pipeline.undefended(frames) - _NUDGE
    return Goal(nudged, jnp.ones(size_of(frames), bool), jnp.array(True))


def target_flow(pipeline: Pipeline, frames: Frames, target: Any) -> tuple[Flow, Mask]:
    """The flow that a target names, and where it is known. The target is zero, negated, a flow file or an array."""
    size = size_of(frames)
    if isinstance(target, str) and target in TARGETS:
        return jnp.zeros((*size, 2)) if target == "zero" else -pipeline.undefended(frames), jnp.ones(size, bool)
    if isinstance(target, str | Path):
        if not (path := Path(target).expanduser()).is_file():
            raise InputError(f"The target {target} does not exist. Give a flow file, or one of {', '.join(TARGETS)}.")
        return _at_size(read_flow(path), size)
    if jnp.ndim(target) != 3 or jnp.shape(target)[-1] != 2:
        raise InputError(f"A target is a flow [H, W, 2], a flow file, or one of {', '.join(TARGETS)}.")
    return _at_size(GroundTruth(jnp.asarray(target, jnp.float32), jnp.ones(jnp.shape(target)[:2], bool)), size)


def _at_size(truth: GroundTruth, size: Size) -> tuple[Flow, Mask]:
    flow, valid = truth.at_size(size)
    return jnp.asarray(flow), jnp.asarray(valid)
