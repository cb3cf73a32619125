"""What an attack minimises. A loss compares the pipeline's answer to attacked frames with a reference."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxflow.arrays import Field, Flow, Frames, Mask, Scalar, size_of
from jaxflow.defenses import Pipeline
from jaxflow.ops.sampling import resize_flow

_SHORTEST = 1e-8  # pixels; PyTorch's floor in the cosine


def masked_mean(values: Field, mask: Mask) -> Scalar:
    return jnp.sum(jnp.where(mask, values, 0)) / jnp.maximum(jnp.sum(mask), 1)


def cosine_similarity(first: Flow, second: Flow) -> Field:
    """Per pixel. It is 0 where either flow is, with a finite gradient."""
    return jnp.sum(first * second, -1) / (_length(first) * _length(second))


DISTANCES = {
    "cosine": lambda flow, target: -cosine_similarity(flow, target),
    "epe": lambda flow, target: _length(flow - target),
    "mse": lambda flow, target: jnp.sum((flow - target) ** 2, -1),
}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FlowLoss:
    """The mean of `distance(flow, target)` where the scene is visible, or else `everywhere`."""

    distance: Callable = dataclasses.field(metadata={"static": True})
    target: str = dataclasses.field(metadata={"static": True})
    values: Array  # both components of the constant target, the bound on the random one, or the given flow
    everywhere: bool = dataclasses.field(metadata={"static": True})

    def reference(self, pipeline: Pipeline, frames: Frames, flow: Flow, key: PRNGKeyArray) -> Array:
        if self.target == "given":
            return resize_flow(self.values, size_of(flow))
        if self.target == "random":
            return jax.random.uniform(key, flow.shape, minval=-self.values, maxval=self.values)
        if self.target == "negated":
            return -flow
        return jnp.full_like(flow, self.values if self.target == "constant" else 0)

    def __call__(self, pipeline: Pipeline, inputs: tuple, visible: Mask, reference: Array) -> Scalar:
        return masked_mean(self.distance(pipeline(*inputs), reference), visible | self.everywhere)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class FeatureLoss:
    """Minus the mean distance from the clean features, in the cells where the scene is wholly visible."""

    def reference(self, pipeline: Pipeline, frames: Frames, flow: Flow, key: PRNGKeyArray) -> Array:
        return pipeline.features(frames, jax.random.fold_in(key, 0))

    def __call__(self, pipeline: Pipeline, inputs: tuple, visible: Mask, reference: Array) -> Scalar:
        return -_feature_distance(pipeline.features(*inputs), reference, visible)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class DamageLoss:
    """Minus the logarithm of the mean distance from the undefended clean features, or if there are none, flow.

    The defended clean flow would reward a patch that switches the defense off. The logarithm lets one weight of a
    penalty suit all networks.
    """

    through_defense: bool

    def reference(self, pipeline: Pipeline, frames: Frames, flow: Flow, key: PRNGKeyArray) -> Array:
        return pipeline.undefended.features(frames) if pipeline.has_features else pipeline.undefended(frames)

    def __call__(self, pipeline: Pipeline, inputs: tuple, visible: Mask, reference: Array) -> Scalar:
        pipeline = pipeline if self.through_defense else pipeline.undefended
        if pipeline.has_features:
            damage = _feature_distance(pipeline.features(*inputs), reference, visible)
        else:
            damage = masked_mean(_length(pipeline(*inputs) - reference), visible)
        return -jnp.log(damage + 1e-3)


def _feature_distance(features: Array, reference: Array, visible: Mask) -> Scalar:
    untouched = jax.image.resize(jnp.where(visible, 0.0, 1.0), size_of(reference), "linear") == 0
    return masked_mean(jnp.mean(jax.vmap(_length)(features - reference), 0), untouched)


def _length(vectors: Float[Array, "h w c"]) -> Field:
    """With a floor, since the square root has no gradient at 0."""
    return jnp.sqrt(jnp.maximum(jnp.sum(vectors**2, -1), _SHORTEST**2))
