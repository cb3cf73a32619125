"""Patches that are made for one pair: pasting them upright at any corner, and scouting for the corner."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxflow.arrays import Frames, Mask, Scalar, size_of
from jaxflow.data import GroundTruth
from jaxflow.defenses import Pipeline
from jaxflow.descriptions import Placement
from jaxflow.errors import InputError
from jaxflow.ops.loops import repeat
from jaxflow.threats.checks import checked
from jaxflow.threats.goal import Goal, goal_of
from jaxflow.threats.patch import PatchThreat, posed
from jaxflow.threats.patterns import checkerboard, grating

LEAST_BUDGETS = {"gradients": 10, "flows": 30}  # for each patch
_PROBES = 32  # gratings that scouting draws from
_SPREAD_SHARE = 0.6  # of the scouting's flows cover the frame, and the others look near the best so far
_PLASTIC = 1.324717957  # whose powers give the most even sequence of points in a square


class Trials(NamedTuple):
    """Patches at their corners, with their scores."""

    scores: Array
    colours: Array
    corners: Array

    def pick(self, index: Any) -> "Trials":
        return Trials(*(values[index] for values in self))

    def keeping(self, index: Any, new: "Trials") -> "Trials":
        """With the new trial at the index, if that scores higher than the one there."""
        higher = new.scores > self.scores[index]
        return Trials(
            *(old.at[index].set(jnp.where(higher, one, old[index])) for old, one in zip(self, new, strict=True))
        )


class Site(NamedTuple):
    """A pair that is to get a patch. It may have some already."""

    pipeline: Pipeline
    clean: Frames
    frames: Frames
    goal: Goal
    threat: PatchThreat
    key: PRNGKeyArray

    def paste(self, colours: Array, corner: Array) -> tuple[Frames, Mask]:
        return self.threat.at(corner).apply(colours, self.frames, self.key)

    def score(self, colours: Array, corner: Array) -> Scalar:
        frames, visible = self.paste(colours, corner)
        return self.goal.within(visible)(self.pipeline(frames, self.key, self.clean))[1]

    def near(self, corner: Array, key: PRNGKeyArray) -> Array:
        """A random corner about half a patch away, with the patch inside the frame."""
        side = len(self.threat.alpha)
        shifted = jnp.round(corner + jax.random.normal(key, (2,)) * side / 2)
        return jnp.clip(shifted, 0, np.array(size_of(self.frames)) - side).astype(int)

    def scout(self, key: PRNGKeyArray, flows: int) -> Trials:
        """Try gratings all over the frame, and then near the best place. Returns the trials, the best first."""
        side, generator = len(self.threat.alpha), np.random.default_rng(0)
        probes = jnp.stack([grating(generator, side) for _ in range(_PROBES)])
        room, spread = np.array(size_of(self.frames)) - side, math.ceil(_SPREAD_SHARE * flows)
        offset = jax.random.uniform(key, (2,))

        def step(index: Any, trials: Trials) -> Trials:
            probe_key, shift_key = jax.random.split(jax.random.fold_in(key, index))
            far = jnp.round((offset + index / np.array([_PLASTIC, _PLASTIC**2])) % 1 * room).astype(int)
            corner = jnp.where(index < spread, far, self.near(trials.corners[trials.scores.argmax()], shift_key))
            colours = jax.random.choice(probe_key, probes)
            return trials.keeping(index, Trials(self.score(colours, corner), colours, corner))

        untried = Trials(jnp.full(flows, -jnp.inf), jnp.zeros((flows, side, side, 3)), jnp.zeros((flows, 2), int))
        trials = repeat(step, untried, flows)
        return trials.pick(jnp.argsort(-trials.scores))


class Budget(NamedTuple):
    unit: str  # gradients or flows
    amount: Any

    def flows_for_each(self, patches: int) -> int:
        """A gradient counts as three flows, and one flow of all is the clean one."""
        amount, least = checked(**{self.unit: self.amount})[self.unit], LEAST_BUDGETS[self.unit]
        if amount < least * patches:
            raise InputError(f"This attack needs at least {least} {self.unit} for each patch.")
        return (amount * (3 if self.unit == "gradients" else 1) - 1) // patches


def with_patches(
    search: Callable[[Site, PRNGKeyArray, int], Trials],
    budget: Budget,
    pipeline: Pipeline,
    frames: Frames,
    key: PRNGKeyArray,
    truth: GroundTruth | None,
    *,
    patch_size: int,
    patch_count: int,
    square_patch: bool,
    patched_frames: str,
    target: Any,
    reference: str,
) -> tuple[Frames, Mask]:
    """Add patches one after another. `search` finds each, given the pair with the earlier ones, and its flows."""
    shape = checked(patch_size=patch_size, patch_count=patch_count, square_patch=square_patch)
    patch_size, patch_count, square_patch = shape.values()
    flows = budget.flows_for_each(patch_count)
    placement = Placement((0, 0), coarse=False, square_patch=square_patch, patched_frames=patched_frames)
    threat: Any = posed(checkerboard(patch_size), placement).threat
    threat.check(size_of(frames))
    defense_key = jax.random.fold_in(key, patch_count)  # The attacker must not know a random defense's later draw.
    site = Site(pipeline, frames, frames, goal_of(pipeline, frames, truth, target, reference), threat, defense_key)
    visible = jnp.ones(size_of(frames), bool)
    for number in range(patch_count):
        found = search(site, jax.random.fold_in(key, number), flows)
        frames, beside = site.paste(found.colours, found.corners)
        site, visible = site._replace(frames=frames, goal=site.goal.within(beside)), visible & beside
    return frames, visible
