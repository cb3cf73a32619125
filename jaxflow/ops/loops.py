"""Loops around a network, which stay outside the compiled program unless the caller compiles them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxflow.arrays import Scalar
from jaxflow.ops.memory import in_turn


def repeat[State](step: Callable[[Any, State], State], state: State, count: int) -> State:
    """Apply `step(index, state)` so many times.

    Outside `jit` this is a Python loop, so that all loops share the network's compiled program and can be interrupted.
    """
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(state)):
        return jax.lax.fori_loop(0, count, step, state)
    for index in range(count):
        state = in_turn(step(index, state))
    return state


def falling_rate(first: float, last: float, progress: Array | float) -> Scalar:
    """Along half a cosine, as the progress goes from 0 to 1."""
    return last + (first - last) * (1 + jnp.cos(jnp.pi * progress)) / 2
