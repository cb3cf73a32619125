"""L-BFGS as PyTorch runs it by default: whole steps, and no line search.

optax's version scales its first step otherwise and keeps pairs of negative curvature, which makes it another attack.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

_MEMORY, _LEAST_CURVATURE = 100, 1e-10


class History(NamedTuple):
    moves: Array  # [memory, ...], a ring of steps
    turns: Array  # the change of the gradient over each of them
    curvatures: Array  # the product of each move with its turn
    stored: Array  # the number of pairs that ever went into the ring
    move: Array  # the latest step, which is zero before the first
    gradient: Array  # the one that it followed


def init(variables: Array, steps: int) -> History:
    memory = min(steps, _MEMORY)
    moves, turns = (jnp.zeros((memory, *variables.shape)) for _ in range(2))
    return History(moves, turns, jnp.ones(memory), jnp.int32(0), jnp.zeros_like(variables), jnp.zeros_like(variables))


def step(history: History, gradient: Array) -> tuple[Array, History]:
    """The change of the variables that descends along the gradient, and the new history. The old one is used up."""
    history = _stepped(history, gradient)
    return history.move, history


@jax.jit(donate_argnums=0)
def _stepped(history: History, gradient: Array) -> History:
    moves, turns, curvatures, count, move, earlier = history
    turn, memory = gradient - earlier, len(curvatures)
    curvature = jnp.vdot(move, turn)
    keeps, place = curvature > _LEAST_CURVATURE, count % memory
    moves, turns, curvatures = (
        ring.at[jnp.where(keeps, place, memory)].set(new, mode="drop")
        for ring, new in ((moves, move), (turns, turn), (curvatures, curvature))
    )
    count += keeps
    held, newest = jnp.minimum(count, memory), (count - 1) % memory

    def backwards(age: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (direction, shares), index = state, (newest - age) % memory
        share = jnp.vdot(moves[index], direction) / curvatures[index]
        return direction - share * turns[index], shares.at[index].set(share)

    def forwards(number: Array, direction: Array) -> Array:
        index = (count - held + number) % memory
        return direction + (shares[index] - jnp.vdot(turns[index], direction) / curvatures[index]) * moves[index]

    direction, shares = jax.lax.fori_loop(0, held, backwards, (-gradient, jnp.zeros(memory)))
    direction *= jnp.where(count > 0, curvatures[newest] / jnp.vdot(turns[newest], turns[newest]), 1)
    direction = jax.lax.fori_loop(0, held, forwards, direction)
    rate = jnp.where(move.any(), 1, jnp.minimum(1, 1 / jnp.abs(gradient).sum()))
    return History(moves, turns, curvatures, count, rate * direction, gradient)
