"""What an attack minimises. A loss compares the pipeline's answer to attacked frames with a reference."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxflow.arrays import Flow, Frames, Mask, Scalar, size_of
from jaxflow.defenses import Pipeline
from jaxflow.ops.distances import cosine_similarity, floored_length, masked_mean
from jaxflow.ops.sampling import resize_flow

DISTANCES = {
    "cosine": lambda flow, target: -cosine_similarity(flow, target),
    "epe": lambda flow, target: floored_length(flow - target),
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
            damage = masked_mean(floored_length(pipeline(*inputs) - reference), visible)
        return -jnp.log(damage + 1e-3)


def _feature_distance(features: Array, reference: Array, visible: Mask) -> Scalar:
    untouched = jax.image.resize(jnp.where(visible, 0.0, 1.0), size_of(reference), "linear") == 0
    return masked_mean(jnp.mean(jax.vmap(floored_length)(features - reference), 0), untouched)
