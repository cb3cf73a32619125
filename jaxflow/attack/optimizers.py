"""How a patch follows its gradient and stays in [0, 1].

The optimizer, its rate and the box constraint are traced values. Every optimizer runs and one result is
kept, which costs nothing on a patch and lets all settings share one program and one clean flow.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from jaxflow import defaults
from jaxflow.errors import InputError, check_choice

OPTIMIZERS = {"ifgsm": optax.sign_sgd(1.0), "sgd": optax.sgd(1.0, momentum=0.9), "adam": optax.adam(1.0)}
BOXES = ("clip", "tanh")
_IFGSM_BOUND = 100.0  # under tanh, the paper's code keeps I-FGSM's parameters within this


class Rule(NamedTuple):
    """A `Setting` as arrays."""

    optimizer: Int[Array, ""]
    rate: Float[Array, ""]
    tanh: Bool[Array, ""]
    bounds: Float[Array, " 2"]


@dataclasses.dataclass(frozen=True)
class Setting:
    """One point of the paper's grid. `box` is "clip" after each step, or "tanh": colour = (tanh w + 1) / 2."""

    optimizer: str = defaults.OPTIMIZER
    learning_rate: float = defaults.LEARNING_RATE
    box: str = defaults.BOX

    def __post_init__(self) -> None:
        check_choice("optimizer", self.optimizer, OPTIMIZERS)
        check_choice("box", self.box, BOXES)
        if not 0 < self.learning_rate < math.inf:
            raise InputError(f"learning_rate must be a positive number, not {self.learning_rate}.")

    def rule(self) -> Rule:
        bound = _IFGSM_BOUND if self.optimizer == "ifgsm" else math.inf
        return Rule(
            jnp.int32(list(OPTIMIZERS).index(self.optimizer)),
            jnp.float32(self.learning_rate),
            jnp.bool(self.box == "tanh"),
            jnp.array([-bound, bound] if self.box == "tanh" else [0.0, 1.0]),
        )


def colour_of(rule: Rule, parameters: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return jnp.where(rule.tanh, (jnp.tanh(parameters) + 1) / 2, parameters)


def initial_moments(parameters: Float[Array, "*n"]) -> tuple:
    return tuple(optimizer.init(parameters) for optimizer in OPTIMIZERS.values())


def descend(
    rule: Rule, parameters: Float[Array, "*n"], gradient: Float[Array, "*n"], moments: tuple
) -> tuple[Float[Array, "*n"], tuple]:
    """Step, then project into the box."""
    results = [optimizer.update(gradient, state) for optimizer, state in zip(OPTIMIZERS.values(), moments, strict=True)]
    directions, moments = zip(*results, strict=True)
    stepped = parameters + rule.rate * jax.lax.select_n(rule.optimizer, *directions)
    return jnp.clip(stepped, *rule.bounds), moments
