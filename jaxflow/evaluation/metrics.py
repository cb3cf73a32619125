"""The measures of both papers, for one example."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxflow.arrays import Field, Flow, Overlay, Scalar, size_of
from jaxflow.attack.losses import masked_mean
from jaxflow.attack.placement import outside
from jaxflow.data.flow_files import GroundTruth
from jaxflow.ops.sampling import resize, resize_flow

_OUTLIER_PIXELS, _OUTLIER_SHARE = 3.0, 0.05  # KITTI's: an outlier is off by more than both


def length(flow: Flow) -> Field:
    return jnp.sqrt(jnp.sum(flow**2, -1))


@jax.jit
def quality(flow: Flow, truth: GroundTruth) -> tuple[Scalar, Scalar]:
    """End-point error and percentage of outliers over the valid pixels, at the size of the ground truth."""
    true_flow, valid = jnp.asarray(truth.flow), jnp.asarray(truth.valid)
    error = length(resize_flow(flow, size_of(true_flow)) - true_flow)
    inlier = (error <= _OUTLIER_PIXELS) | (error <= _OUTLIER_SHARE * length(true_flow))
    return masked_mean(error, valid), masked_mean(jnp.where(inlier, 0.0, 100.0), valid)


@jax.jit
def robustness(clean: Flow, attacked: Flow, overlay: Overlay) -> Scalar:
    """How far the patch moves the flow outside itself, in pixels. Lower is more robust."""
    return masked_mean(length(attacked - clean), outside(overlay))


@jax.jit
def attacked_error(attacked: Flow, truth: GroundTruth, overlay: Overlay, motion: Float[Array, " 2"]) -> Scalar:
    """The measure of Ranjan et al.: the error against a ground truth in which the patch has its own motion."""
    size = size_of(truth.flow)
    alpha = resize(overlay[..., 3:], size)
    own = resize_flow(jnp.broadcast_to(motion, attacked.shape), size)
    error = length(resize_flow(attacked, size) - (1 - alpha) * truth.flow - alpha * own)
    weight = jnp.where(jnp.asarray(truth.valid), 1, alpha[..., 0])
    return jnp.sum(weight * error) / jnp.sum(weight)
