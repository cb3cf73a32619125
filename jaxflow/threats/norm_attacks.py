"""jaxflow's own noise attacks, which have nothing to tune.

Most of a flow network's gradient lies in a few pixels. Both attacks even it out, step with Nesterov's momentum at a
rate that falls along a cosine, and return their best iterate.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxflow.arrays import Frames, size_of
from jaxflow.errors import InputError
from jaxflow.ops.distances import into_ball, root_mean_square, unit_rms
from jaxflow.ops.loops import falling_rate
from jaxflow.threats.noise import NoiseThreat, Problem

_LINF_RATES, _L2_RATES = (1.5, 0.3), (0.55, 0.02)  # the first step and the last, in units of epsilon
_LINF_MOMENTUM, _L2_MOMENTUM = 0.85, 0.7
_OVERSHOOT = 1.5  # of epsilon; a pixel that was pushed this far is not turned by one contrary step
_L2_START, _L2_SHRINKING = 1.6, 0.55  # the first radius in units of epsilon, and the share of steps until it is 1
_CELL = 8  # pixels over which the gradient's size is evened out
_SQUARES_MEMORY = 0.9


@NoiseThreat
def linf(problem: Problem, key: PRNGKeyArray, *, epsilon: float = 8 / 255, gradients: int = 20) -> Array:
    """Change no value by more than `epsilon`."""
    steps = _steps(problem, gradients)

    def update(step: Any, noise: Array, gradient: Array, memory: tuple) -> tuple[Array, tuple]:
        pushed, momentum = memory
        direction, momentum = _nesterov(momentum, _evened(gradient), _LINF_MOMENTUM)
        pushed += falling_rate(*_LINF_RATES, step / max(steps - 1, 1)) * jnp.sign(direction)
        pushed = jnp.clip(pushed, -_OVERSHOOT, _OVERSHOOT)
        return problem.clip(epsilon * jnp.clip(pushed, -1, 1)), (pushed, momentum)

    return problem.maximise(problem.zeros, update, (problem.zeros, problem.zeros), steps, unmask=True)


@NoiseThreat
def l2(problem: Problem, key: PRNGKeyArray, *, epsilon: float = 0.005, gradients: int = 20) -> Array:
    """Keep the root mean square of the change within `epsilon`, as PCFA does.

    It starts in a larger ball. A region whose flow has once given way takes less noise to keep there.
    """
    steps = _steps(problem, gradients)
    first_rate = max(_L2_RATES[0], 1 / steps)  # Few steps must still reach the bound.

    def update(step: Any, noise: Array, gradient: Array, memory: tuple) -> tuple[Array, tuple]:
        gradient, (momentum, squares) = unit_rms(gradient), memory
        direction, momentum = _nesterov(momentum, gradient, _L2_MOMENTUM)
        squares = _SQUARES_MEMORY * squares + gradient**2
        direction = unit_rms(direction / (squares / squares.mean() + 0.01) ** 0.25)  # halfway to Adam
        rate = falling_rate(first_rate, _L2_RATES[1], step / max(steps - 1, 1))
        radius = epsilon * (1 + (_L2_START - 1) * jnp.maximum(1 - (step + 1) / (_L2_SHRINKING * steps), 0))
        return into_ball(problem.clip(noise + radius * rate * direction), radius), (momentum, squares)

    def allowed(noise: Array) -> Array:
        return root_mean_square(noise) <= epsilon * (1 + 1e-6)

    return problem.maximise(problem.zeros, update, (problem.zeros, problem.zeros), steps, allowed, unmask=True)


def _steps(problem: Problem, gradients: int) -> int:
    if gradients < 2:
        raise InputError("Give at least 2 gradients: one is spent on the clean flow and on that of the last step.")
    return problem.steps(gradients - 1)


def _nesterov(momentum: Array, gradient: Array, decay: float) -> tuple[Array, Array]:
    """The direction of the step, and the new momentum."""
    momentum = decay * momentum + gradient
    return decay * momentum + gradient, momentum


@jax.jit
def _evened(gradient: Frames) -> Frames:
    """Divide by the local mean size, so that a step's large values do not drown out the other steps there."""
    gradient, cells = unit_rms(gradient), [-(-side // _CELL) for side in size_of(gradient)]
    coarse = jax.image.resize(jnp.abs(gradient), (len(gradient), *cells, 3), "linear")
    return gradient / (jax.image.resize(coarse, gradient.shape, "linear") + 1e-6)
