"""Keeping a patch below the limits of a detector.

A detector replaces the pixels that it flags, so no gradient leads out of them. These attacks therefore take their
damage through the undefended network, and add a penalty on whatever would get the patch flagged.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxflow.arrays import Field, Frames, Mask, Scalar, Size, size_of
from jaxflow.defenses import Pipeline, bpda
from jaxflow.defenses.wrapping import scores_of
from jaxflow.ops.derivatives import derivative_magnitude

_SURROUNDINGS = 16  # pixels by which the window that is looked at exceeds the patch
_BINS = 48  # of each statistic; they are narrower near 0
_GREY_LEVELS = 12  # of the entropy
_MEMORY = 0.99  # the share of the counts that outlasts a step
_SCENE_WEIGHT = 0.2  # of a pixel beside the patch, in the counts
_FALSE_ALARM_COST = 5.0  # of an unaltered pixel above a limit, in altered pixels
_TIE = 0.03  # statistics whose fit is about this close to the best share the penalty
_TOLERATED_SHARE = 0.07  # of the patch's pixels that the defense may alter while the patch trains


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class ScoreEvasion:
    """For a defense that offers its scores. It never runs the defense, and has nothing to learn."""

    weight: float = 4.5
    margin: float = 0.85  # of the limit, so that other poses and scenes stay below it too

    def init(self) -> tuple:
        return ()

    def __call__(self, state: tuple, pipeline: Pipeline, inputs: tuple, visible: Mask) -> tuple[Scalar, tuple]:
        score, frames = scores_of(pipeline.defense), bpda.finite_gradient(inputs[0])
        scores = score(frames) if pipeline.joint else jax.vmap(score)(frames)
        touched = jax.image.resize(jnp.where(visible, 0.0, 1.0), scores.shape[1:], "linear")
        return self.weight * jax.vmap(lambda one: _excess(one - self.margin, touched))(scores).mean(), ()

    def learn(self, state: tuple, seen: tuple) -> tuple:
        return state


class Evidence(NamedTuple):
    """What a defense's outputs have shown so far."""

    counts: Float[Array, "*n 2 statistics bins"]  # histograms of the unaltered pixels, and of the altered ones
    level: Float[Array, "*n"]  # in the state, the margin; of one step, the share of the patch that was altered


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class OutputEvasion:
    """For a defense that is known by its outputs alone.

    Among many local statistics, it finds those whose limit best tells altered pixels from unaltered ones, and keeps
    the patch below these limits. The margin shrinks while the defense alters the patch, and grows while it does not.
    """

    side: int  # of the window around the patch that is looked at
    weight: float = 8.0

    def init(self) -> Evidence:
        count = jax.eval_shape(_statistics, jnp.zeros((1, 1, 3))).shape[-1]
        return Evidence(jnp.zeros((2, count, _BINS)), jnp.float32(0.9))

    def __call__(self, state: Evidence, pipeline: Pipeline, inputs: tuple, visible: Mask) -> tuple[Scalar, Evidence]:
        attacked, altered = inputs[0], pipeline.altered(*jax.lax.stop_gradient(inputs))
        image, covered, altered = self._windows(attacked, visible, altered)
        statistics, (limits, fits) = _statistics(image), _limits(state.counts)
        excesses = jax.vmap(_excess, (-1, None))(statistics / limits[None, None] - state.level, covered)
        penalty = jnp.where(state.counts[1].any(), self.weight * jax.nn.softmax(fits / _TIE) @ excesses, 0)

        bins = jnp.minimum(jnp.sqrt(jnp.abs(statistics)) * _BINS, _BINS - 1).astype(int)
        places = altered.astype(int)[..., None], jnp.arange(bins.shape[-1])[None, None], bins
        counts = jnp.zeros_like(state.counts).at[places].add(_SCENE_WEIGHT + covered[..., None])
        return penalty, Evidence(counts, jnp.sum(altered * covered) / jnp.maximum(covered.sum(), 1))

    def learn(self, state: Evidence, seen: Evidence) -> Evidence:
        margin = jnp.clip(state.level + 0.05 * (_TOLERATED_SHARE - seen.level), 0.5, 1.2)
        return Evidence(_MEMORY * state.counts + seen.counts, margin)

    def _windows(self, frames: Frames, visible: Mask, altered: Mask) -> tuple[Array, Array, Array]:
        """The reference frame, the patch's cover and the altered pixels, around the patch."""
        covered, sides = jnp.where(visible, 0.0, 1.0), np.minimum(self.side, size_of(frames))
        middle = jnp.sum(jnp.indices(covered.shape) * covered[None], (1, 2)) / jnp.maximum(covered.sum(), 1)
        corner = jnp.maximum(middle - sides / 2, 0).astype(int)

        def window(array: Array) -> Array:
            rest = array.shape[2:]
            return jax.lax.dynamic_slice(array, (*corner, *[0] * len(rest)), (*sides.tolist(), *rest))

        return window(frames[-2]), window(covered), window(altered)


type Evasion = ScoreEvasion | OutputEvasion


def evasion_of(patch_size: Size, by_scores: bool) -> Evasion:
    return ScoreEvasion() if by_scores else OutputEvasion(side=max(patch_size) + _SURROUNDINGS)


def penalty_share(progress: Array) -> Scalar:
    """It rises over the first third of an attack, so that the patch finds its damage before it has to hide."""
    return jnp.minimum(0.3 + 2 * progress, 1)


def _excess(values: Field, weights: Field) -> Scalar:
    """The 4-norm of the positive values. One flagged block loses the patch, so the worst must count most."""
    return (jnp.sum(weights * jax.nn.relu(values) ** 4) / jnp.maximum(weights.sum(), 1e-6) + 1e-12) ** 0.25


def _limits(counts: Float[Array, "2 statistics bins"]) -> tuple[Array, Array]:
    """For each statistic, the limit above which pixels are altered, and how well that limit fits the counts."""
    totals = counts.sum(-1, keepdims=True)
    unaltered_above, altered_above = (totals - jnp.cumsum(counts, -1)) / jnp.maximum(totals, 1e-6)
    fits = altered_above - _FALSE_ALARM_COST * unaltered_above
    return ((fits.argmax(-1) + 1) / _BINS) ** 2, fits.max(-1)


def _statistics(image: Float[Array, "h w 3"]) -> Float[Array, "h w statistics"]:
    """Colour, brightness, roughness, saturation, contrast and entropy in [0, 1], each at three scales."""
    grey = image.mean(-1, keepdims=True)
    slope, curvature = (derivative_magnitude(image, order)[..., None] / (2.5 * order) for order in (1, 2))
    red, green, blue = jnp.split(image, 3, -1)
    saturation = (jnp.abs(red - green) + jnp.abs(green - blue) + jnp.abs(blue - red)) / 2  # the range of the three
    variance = jnp.maximum(_local_mean(image**2, 5) - _local_mean(image, 5) ** 2, 0).mean(-1, keepdims=True)
    levels = jnp.maximum(1 - jnp.abs((_GREY_LEVELS - 1) * grey - jnp.arange(_GREY_LEVELS)[None, None]), 0)
    shares = _local_mean(levels, 7)
    entropy = -jnp.sum(shares * jnp.log(shares + 1e-3), -1, keepdims=True) / np.log(_GREY_LEVELS)
    colours = [image, 1 - image, grey, 1 - grey]
    local = jnp.concatenate([*colours, slope, curvature, saturation, 2 * jnp.sqrt(variance + 1e-6), entropy], -1)
    return jnp.concatenate([local, _local_mean(local, 5), _local_mean(local, 11)], -1)


def _local_mean(values: Float[Array, "h w c"], side: int) -> Float[Array, "h w c"]:
    def averaging(length: int) -> np.ndarray:
        near = np.abs(np.subtract.outer(np.arange(length), np.arange(length))) <= side // 2
        return (near / near.sum(1, keepdims=True)).astype(np.float32)

    return jnp.einsum("iy,yxc,jx->ijc", averaging(values.shape[0]), values, averaging(values.shape[1]))
