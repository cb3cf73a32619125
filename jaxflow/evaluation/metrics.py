"""The measures of both papers, for one example."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxflow.arrays import Field, Flow, Mask, Scalar, size_of
from jaxflow.data.flow_files import GroundTruth
from jaxflow.ops.distances import masked_mean
from jaxflow.ops.sampling import resize, resize_flow

_OUTLIER_PIXELS, _OUTLIER_SHARE = 3.0, 0.05  # KITTI's: an outlier is off by more than both


def length(flow: Flow) -> Field:
    return jnp.sqrt(jnp.sum(flow**2, -1))


@jax.jit
def clean_errors(flow: Flow, truth: GroundTruth) -> tuple[Scalar, Scalar]:
    """EPE and Fl-all, the percentage of outliers, over the valid pixels and at the size of the ground truth."""
    true_flow, valid = jnp.asarray(truth.flow), jnp.asarray(truth.valid)
    error = length(resize_flow(flow, size_of(true_flow)) - true_flow)
    inlier = (error <= _OUTLIER_PIXELS) | (error <= _OUTLIER_SHARE * length(true_flow))
    return masked_mean(error, valid), masked_mean(jnp.where(inlier, 0.0, 100.0), valid)


@jax.jit
def robustness_error(clean: Flow, attacked: Flow, visible: Mask) -> Scalar:
    """How far the attack moves the flow where the scene is visible, in pixels. Lower is more robust."""
    return masked_mean(length(attacked - clean), visible)


@jax.jit
def scene_error(attacked: Flow, truth: GroundTruth, visible: Mask) -> Scalar:
    """The error against the clean frames' ground truth where the scene is visible, at the size of that truth."""
    size = size_of(truth.flow)
    untouched = resize(jnp.where(visible, 0.0, 1.0)[..., None], size)[..., 0] == 0
    return masked_mean(length(resize_flow(attacked, size) - truth.flow), untouched & truth.valid)


@jax.jit
def attacked_error(
    attacked: Flow, truth: Float[Array, "rows columns 2"], weight: Float[Array, "rows columns"]
) -> Scalar:
    """The measure of Ranjan et al.: the error against the ground truth of the attacked frames."""
    return jnp.sum(weight * length(resize_flow(attacked, size_of(truth)) - truth)) / jnp.sum(weight)
