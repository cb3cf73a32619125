"""A patch for one pair that needs only flows, after BadPart (Cheng et al.): gradients estimated square by square."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxflow.arrays import Frames, Mask
from jaxflow.data import GroundTruth
from jaxflow.defenses import Pipeline
from jaxflow.ops.loops import repeat
from jaxflow.threats.patch_site import Budget, Site, Trials, with_patches

_SCOUTING_SHARE = 0.2
_NOISES = 8  # flows behind one estimate of the gradient
_NOISE, _RATE = 0.4, 0.5  # of the colours, in a trial and in a step
_SIDES = (0.6, 0.2)  # of the first square and the last, as shares of the patch's side
_CELL = 4  # pixels that a noise moves together; a network barely sees finer noise


def black_box_patch(
    pipeline: Pipeline,
    frames: Frames,
    key: PRNGKeyArray,
    truth: GroundTruth | None = None,
    *,
    patch_size: int = 100,
    flows: int = 1000,
    patch_count: int = 1,
    square_patch: bool = False,
    patched_frames: str = "all",
    target: Any = None,
    reference: str = "truth",
) -> tuple[Frames, Mask]:
    """Search for a patch and its position for this pair, with so many `flows` and no gradient.

    The other arguments and the result are those of `worst_patch`.
    """
    shape: dict[str, Any] = {"patch_size": patch_size, "patch_count": patch_count, "square_patch": square_patch}
    budget, goal = Budget("flows", flows), {"target": target, "reference": reference}
    return with_patches(_search, budget, pipeline, frames, key, truth, patched_frames=patched_frames, **shape, **goal)


def _search(site: Site, key: PRNGKeyArray, flows: int) -> Trials:
    scouting = round(_SCOUTING_SHARE * flows)
    return _refined(site, site.scout(key, scouting).pick(0), jax.random.fold_in(key, scouting), flows - scouting)


def _refined(site: Site, start: Trials, key: PRNGKeyArray, flows: int) -> Trials:
    """A round tries noises on a random square, steps along those that gained, and tries a place nearby."""
    rounds = flows // (_NOISES + 2)

    def one_round(number: Any, best: Trials) -> Trials:
        side = _SIDES[0] * (_SIDES[1] / _SIDES[0]) ** (number / rounds)
        noise_key, shift_key = jax.random.split(jax.random.fold_in(key, number))
        colours, corner = best.colours, best.corners
        tried = jnp.clip(colours[None] + _noises(noise_key, len(colours), side), 0, 1)

        def try_one(index: Any, scores: Array) -> Array:
            return scores.at[index].set(site.score(tried[index], corner))

        scores = repeat(try_one, jnp.zeros(_NOISES), _NOISES)
        gradient = jnp.tensordot(scores - scores.mean(), tried - colours[None], 1)
        stepped = jnp.clip(colours + _RATE * jnp.sign(gradient), 0, 1)
        scores = jnp.concatenate([jnp.stack([best.scores, site.score(stepped, corner)]), scores])
        winner = jnp.nanargmax(scores)
        colours, nearby = jnp.concatenate([jnp.stack([colours, stepped]), tried])[winner], site.near(corner, shift_key)
        moved = site.score(colours, nearby)
        return Trials(jnp.fmax(moved, scores[winner]), colours, jnp.where(moved > scores[winner], nearby, corner))

    return repeat(one_round, start, rounds)


@jax.jit(static_argnums=1)
def _noises(key: PRNGKeyArray, size: int, side: Array | float) -> Array:
    """Random signs on one random square, whose side is this share of the patch's."""
    square_key, sign_key = jax.random.split(key)
    offsets = jnp.indices((size, size)) / size - jax.random.uniform(square_key, (2, 1, 1))
    square, cells = (jnp.abs(offsets) <= side / 2).all(0), math.ceil(size / _CELL)
    signs = jax.random.rademacher(sign_key, (_NOISES, cells, cells, 3), jnp.float32)
    return _NOISE * square[None, ..., None] * jax.image.resize(signs, (_NOISES, size, size, 3), "nearest")
