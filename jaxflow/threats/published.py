"""The published noise attacks: FGSM, PGD and CosPGD as FlowBench runs them, and PCFA.

Unlike FlowBench, they leave out the pixels whose ground truth is unknown, and return their best iterate.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxflow.ops import lbfgs
from jaxflow.ops.distances import into_ball, root_mean_square
from jaxflow.ops.loops import repeat
from jaxflow.threats.noise import NoiseThreat, Problem, UniversalProblem

_PENALTY = 2500  # over epsilon: PCFA's weight of the excess, and 1.5 times as much for any goal but zero flow
_ROUND = 10  # PCFA's iterations between two looks at its best iterate, and on one batch
_OPEN_BOX = 1 - 1e-7  # keeps black and white finite under the inverse of tanh


@NoiseThreat
def fgsm(problem: Problem, key: PRNGKeyArray, *, epsilon: float = 8 / 255) -> Array:
    """One step of `epsilon` along the gradient's sign (Goodfellow et al.)."""
    gradient = sum(problem.gradient(problem.zeros, step)[1] for step in range(problem.steps(1)))
    return problem.clip(epsilon * jnp.sign(gradient))


@NoiseThreat
def pgd(
    problem: Problem, key: PRNGKeyArray, *, epsilon: float = 8 / 255, step_size: float = 0.01, gradients: int = 20
) -> Array:
    """Sign steps from a random start, within ± `epsilon` (Madry et al.)."""
    return _sign_steps(problem, key, epsilon, step_size, gradients, cosine=False)


@NoiseThreat
def cospgd(
    problem: Problem, key: PRNGKeyArray, *, epsilon: float = 8 / 255, step_size: float = 0.01, gradients: int = 20
) -> Array:
    """PGD in which the pixels that are not yet moved count more (Agnihotri et al.)."""
    return _sign_steps(problem, key, epsilon, step_size, gradients, cosine=True)


@functools.partial(NoiseThreat, target="zero")
def pcfa(problem: Problem, key: PRNGKeyArray, *, epsilon: float = 0.005, gradients: int = 200) -> Array:
    """L-BFGS with a penalty on a root mean square above `epsilon` (Schmalfuss et al.)."""
    weight, steps = _PENALTY / epsilon * jnp.where(problem.goal.flow.any(), 1.5, 1), problem.steps(gradients)
    universal = isinstance(problem, UniversalProblem)
    clips = problem.joint or universal  # no change of variables fits several frames

    def noise_of(variables: Array) -> Array:
        return problem.clip(variables) if clips else (jnp.tanh(variables) / _OPEN_BOX + 1) / 2 - problem.frames

    def if_feasible(score: Array, noise: Array, looks: Any = True) -> tuple[Array, Array]:
        return jnp.where(looks & (root_mean_square(noise) <= epsilon), score, -jnp.inf), noise

    def step(index: Any, state: tuple) -> tuple:
        variables, history, best = state
        noise, pull_back = jax.vjp(noise_of, variables)
        score, ascent = problem.gradient(noise, index // _ROUND)
        penalty = jnp.where(root_mean_square(noise) > epsilon, 2 * weight / noise.size, 0) * noise
        change, history = lbfgs.step(history, pull_back(penalty - ascent)[0])
        looks = (index > 0) & (index % _ROUND == 0)
        return variables + change, history, problem.better(best, if_feasible(score, noise, looks))

    start = problem.zeros if clips else jnp.arctanh(_OPEN_BOX * (2 * problem.frames - 1))
    variables, _, best = repeat(step, (start, lbfgs.init(start, steps), (jnp.float32(-jnp.inf), problem.zeros)), steps)
    last = jnp.nan_to_num(noise_of(variables))
    if universal:
        return into_ball(last, epsilon)
    score, noise = problem.better(best, if_feasible(problem.score(last), last))
    # The original returns an iterate beyond the bound if it finds none within.
    return jnp.where(score > -jnp.inf, noise, into_ball(last, epsilon))


def _sign_steps(
    problem: Problem, key: PRNGKeyArray, epsilon: float, step_size: float, gradients: int, cosine: bool
) -> Array:
    def update(step: Any, noise: Array, gradient: Array, memory: tuple) -> tuple[Array, tuple]:
        return problem.clip(jnp.clip(noise + step_size * jnp.sign(gradient), -epsilon, epsilon)), memory

    start = problem.clip(jax.random.uniform(key, problem.zeros.shape, minval=-epsilon, maxval=epsilon))
    return problem.maximise(start, update, (), problem.steps(gradients), cosine=cosine)
