"""The paper's two measures, for one example."""

import jax
import jax.numpy as jnp

from jaxflow.arrays import Field, Flow, Overlay, Scalar, size_of
from jaxflow.attack.losses import masked_mean
from jaxflow.attack.placement import outside
from jaxflow.data.flow_files import GroundTruth
from jaxflow.ops.sampling import resize_flow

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
