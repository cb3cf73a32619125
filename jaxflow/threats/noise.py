"""Attacks that add noise to every pixel: the problems that they solve, and how a recipe becomes a threat.

A recipe is a function `recipe(problem, key, **parameters)` that returns the noise. It asks the problem for gradients,
so the same recipe attacks one pair, or with universal noise a whole dataset.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxflow.arrays import Frames, Mask, Scalar, Size, size_of
from jaxflow.data import Dataset, GroundTruth, unit_range
from jaxflow.defenses import Pipeline
from jaxflow.errors import InputError
from jaxflow.ops.distances import unit_rms
from jaxflow.ops.loops import repeat
from jaxflow.threats.checks import checked
from jaxflow.threats.goal import Goal, goal_of

UNIVERSAL_PAIRS = 100  # the most that universal noise trains on
_BATCH = 4  # pairs in a step of universal noise, as in PCFA
_STRAIGHT_SHARE = 0.5


class Problem:
    """The noise of one pair. It is [T, H, W, 3], or [1, H, W, 3] if it is joint, that is, the same in all frames."""

    def __init__(self, pipeline: Pipeline, frames: Frames, goal: Goal, key: PRNGKeyArray, joint: bool) -> None:
        self.pipeline, self.frames, self.goal, self.key, self.joint = pipeline, frames, goal, key, joint
        self.zeros = jnp.zeros_like(frames[:1] if joint else frames)

    def steps(self, gradients: int) -> int:
        """The steps that take this many gradients for each pair."""
        return gradients

    def clip(self, noise: Array) -> Array:
        """The nearest noise that leaves every frame within [0, 1]."""
        if self.joint:
            return jnp.clip(noise, -self.frames.min(0)[None], 1 - self.frames.max(0)[None])
        return jnp.clip(noise, -self.frames, 1 - self.frames)

    def score(self, noise: Array) -> Scalar:
        return self.goal(self.pipeline(add_noise(self.frames, noise)[0], self.key, self.frames))[1]

    def gradient(self, noise: Array, step: Any, cosine: bool = False, unmask: bool = False) -> tuple[Scalar, Array]:
        """The score, and the direction in which it rises.

        With `cosine`, pixels count as in CosPGD. With `unmask`, a defense's gradient is `unmasked`, and a
        network's reaches through its matching.
        """
        goal = dataclasses.replace(self.goal, cosine_weighted=jnp.array(cosine))
        key = jax.random.fold_in(self.key, step)
        pipeline = self.pipeline.with_matching_gradient if unmask else self.pipeline
        score, own, straight = pipeline.gradients(goal, add_noise(self.frames, noise)[0], key, self.frames)
        hidden = unmask and self.pipeline.defense is not None
        gradient = unmasked(own, straight) if hidden else jnp.where(jnp.isfinite(own), own, 0)
        return score, gradient.sum(0, keepdims=True) if self.joint else gradient

    def better(self, best: tuple[Scalar, Array], new: tuple[Scalar, Array]) -> tuple[Scalar, Array]:
        """Of two scores, each with its noise."""
        return jax.tree.map(functools.partial(jnp.where, new[0] > best[0]), new, best)

    def maximise(
        self, start: Array, update: Callable, memory: Any, steps: int, allowed: Callable = lambda _: True, **how: bool
    ) -> Array:
        """Take the gradient, and let `update(step, noise, gradient, memory)` step and project.

        Returns the best noise among the last one and the earlier ones that are `allowed`.
        """

        def step(index: Any, state: tuple) -> tuple:
            noise, memory, best = state
            score, gradient = self.gradient(noise, index, **how)
            score = jnp.where(allowed(noise), score, -jnp.inf)
            return *update(index, noise, gradient, memory), self.better(best, (score, noise))

        noise, _, best = repeat(step, (start, memory, (jnp.float32(-jnp.inf), start)), steps)
        return self.better(best, (self.score(noise), noise))[1]


class UniversalProblem(Problem):
    """One noise for many pairs. Each step takes a batch of them, so scores cannot be compared between steps."""

    def __init__(self, pair: Callable[[int], Problem], count: int, key: PRNGKeyArray) -> None:
        self.pair, self.count, self.key, self.batch = pair, count, key, min(_BATCH, count)
        self.zeros, self.goal, self.joint = pair(0).zeros, pair(0).goal, pair(0).joint

    def steps(self, gradients: int) -> int:
        return gradients * self.count // self.batch

    def clip(self, noise: Array) -> Array:
        return noise  # A pixel that is saturated in one pair has room in another.

    def score(self, noise: Array) -> Scalar:
        return jnp.zeros(())

    def gradient(self, noise: Array, step: Any, cosine: bool = False, unmask: bool = False) -> tuple[Scalar, Array]:
        total = self.zeros
        for epoch, place in (divmod(step * self.batch + item, self.count) for item in range(self.batch)):
            order = np.asarray(jax.random.permutation(jax.random.fold_in(self.key, epoch), self.count))
            total += self.pair(int(order[place])).gradient(noise, step, cosine, unmask)[1]
        return jnp.zeros(()), total / self.batch

    def better(self, best: tuple[Scalar, Array], new: tuple[Scalar, Array]) -> tuple[Scalar, Array]:
        return new


def unmasked(own: Array, straight: Array) -> Array:
    """Mix in the gradient that ignores the defense, so that it gains nothing by hiding or scrambling its own."""
    return unit_rms(own) + _STRAIGHT_SHARE * unit_rms(straight)


def add_noise(frames: Frames, noise: Array) -> tuple[Frames, Mask]:
    """The frames with the noise, clipped to [0, 1]. The scene stays visible everywhere."""
    return jnp.clip(frames + noise, 0, 1), jnp.ones(size_of(frames), bool)


class NoiseThreat:
    """A recipe as a threat. It takes the recipe's own parameters, and these:

    Args:
        target: None to drive the flow away; or zero, negated, a flow file or an array to drive it towards.
        reference: What it is driven away from: the `truth` where that is given, or the undefended `clean` flow.
        joint: Add the same noise to all frames.
    """

    def __init__(self, recipe: Callable[..., Array], target: str | None = None) -> None:
        self.recipe, self.__name__, self.__doc__ = recipe, recipe.__name__, recipe.__doc__
        self.shared = {"target": target, "reference": "truth", "joint": False}
        shared = [inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=v) for n, v in self.shared.items()]
        inputs, own = (list(inspect.signature(one).parameters.values()) for one in (self.__call__, recipe))
        self.__signature__ = inspect.Signature([*inputs[:-1], *own[2:], *shared])

    def __call__(
        self, pipeline: Pipeline, frames: Frames, key: PRNGKeyArray, truth: GroundTruth | None = None, **parameters: Any
    ) -> tuple[Frames, Mask]:
        problem = self._problem(pipeline, jnp.asarray(frames), key, truth, parameters)
        return add_noise(problem.frames, self._solve(problem, key, parameters))

    def universal(self, pipeline: Pipeline, dataset: Dataset, key: PRNGKeyArray, **parameters: Any) -> Array:
        """Train one noise for all pairs, on up to 100 of them and with `gradients` for each. `add_noise` applies it."""
        check_one_size(dataset.sizes)
        pairs = dataset.sample(UNIVERSAL_PAIRS)

        @functools.cache
        def pair(index: int) -> Problem:
            example = pairs[index]
            return self._problem(pipeline, unit_range(example.frames), key, example.truth, parameters)

        return self._solve(UniversalProblem(pair, len(pairs), key), key, parameters)

    def _problem(
        self, pipeline: Pipeline, frames: Frames, key: PRNGKeyArray, truth: GroundTruth | None, parameters: dict
    ) -> Problem:
        given = checked(**self.shared | parameters)
        goal = goal_of(pipeline, frames, truth, given["target"], given["reference"])
        return Problem(pipeline, frames, goal, jax.random.fold_in(key, 1), given["joint"])

    def _solve(self, problem: Problem, key: PRNGKeyArray, parameters: dict) -> Array:
        return self.recipe(problem, key, **checked(**{n: v for n, v in parameters.items() if n not in self.shared}))


def check_one_size(sizes: Sequence[Size]) -> None:
    if len(set(sizes)) > 1:
        found = " and ".join(f"{rows}×{columns}" for rows, columns in list(dict.fromkeys(sizes))[:2])
        raise InputError(f"Universal noise needs frames of one size, but there are {found}. Set size.")
