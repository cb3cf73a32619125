"""How a patch follows its gradient and stays in [0, 1].

The optimizer, its rate, its schedule and the box constraint are traced values. Every optimizer runs and one
result is kept, which costs nothing on a patch and lets all settings share one program and one clean flow.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from jaxflow import defaults
from jaxflow.arrays import Scalar
from jaxflow.errors import InputError, check_choice

OPTIMIZERS = {
    "ifgsm": optax.sign_sgd(1.0),
    "sgd": optax.sgd(1.0, momentum=0.9),
    "adam": optax.adam(1.0),
    "pgd": optax.sgd(1.0),  # with each step clipped to ±max_step
    # Dong et al., CVPR 2018: the sign of a momentum to which every gradient adds alike, however long it is.
    "mifgsm": optax.chain(optax.normalize_by_update_norm(eps=1e-30), optax.trace(0.9), optax.sign_sgd(1.0)),
}
SCHEDULES = ("constant", "exponential", "one_cycle")
BOXES = ("clip", "tanh")
_IFGSM_BOUND = 100.0  # under tanh, the paper's code keeps I-FGSM's parameters within this
_CYCLE_START, _CYCLE_END = 1 / 25, 1 / 25e4  # of the peak rate, as in PyTorch
_SATURATED = 1 - 1 / 256  # tanh of the largest starting parameter; it still rounds to black or white


class Rule(NamedTuple):
    """A `Setting` as arrays."""

    optimizer: Int[Array, ""]
    rate: Scalar
    max_step: Scalar
    schedule: Int[Array, ""]
    decay: Scalar
    warm_up: Scalar
    tanh: Bool[Array, ""]
    bounds: Float[Array, " 2"]


@dataclasses.dataclass(frozen=True)
class Setting:
    """One point of the paper's grid. `box` is "clip" after each step, or "tanh": colour = (tanh w + 1) / 2."""

    optimizer: str = defaults.OPTIMIZER
    learning_rate: float = defaults.LEARNING_RATE
    box: str = defaults.BOX
    max_step: float = defaults.MAX_STEP  # of "pgd"
    schedule: str = "constant"
    decay: float = defaults.DECAY  # the exponential schedule's factor per step
    warm_up: float = defaults.WARM_UP  # the share of the steps in which one_cycle rises

    def __post_init__(self) -> None:
        check_choice("optimizer", self.optimizer, OPTIMIZERS)
        check_choice("box", self.box, BOXES)
        check_choice("schedule", self.schedule, SCHEDULES)
        for name in ("learning_rate", "max_step"):
            if not 0 < getattr(self, name) < math.inf:
                raise InputError(f"{name} must be a positive number, not {getattr(self, name)}.")
        if not (0 < self.decay <= 1 and 0 < self.warm_up < 1):
            raise InputError("decay must be above 0 and at most 1, and warm_up between 0 and 1.")

    def rule(self) -> Rule:
        bound = _IFGSM_BOUND if self.optimizer == "ifgsm" else math.inf
        return Rule(
            optimizer=jnp.int32(list(OPTIMIZERS).index(self.optimizer)),
            rate=jnp.float32(self.learning_rate),
            max_step=jnp.float32(self.max_step if self.optimizer == "pgd" else math.inf),
            schedule=jnp.int32(SCHEDULES.index(self.schedule)),
            decay=jnp.float32(self.decay),
            warm_up=jnp.float32(self.warm_up),
            tanh=jnp.bool(self.box == "tanh"),
            bounds=jnp.array([-bound, bound] if self.box == "tanh" else [0.0, 1.0], jnp.float32),
        )


def colour_of(rule: Rule, parameters: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return jnp.where(rule.tanh, (jnp.tanh(parameters) + 1) / 2, parameters)


def parameters_of(rule: Rule, colour: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return jnp.where(rule.tanh, jnp.arctanh(jnp.clip(2 * colour - 1, -_SATURATED, _SATURATED)), colour)


def rate_at(rule: Rule, step: Int[Array, ""], steps: int | Int[Array, ""]) -> Scalar:
    # Not optax's schedules, whose boundaries cannot be traced.
    progress = step / jnp.maximum(steps - 1, 1)
    rising = progress < rule.warm_up
    from_peak = jnp.abs(progress - rule.warm_up) / jnp.where(rising, rule.warm_up, 1 - rule.warm_up)
    floor = jnp.where(rising, _CYCLE_START, _CYCLE_END)
    cycle = floor + (1 - floor) * (1 + jnp.cos(jnp.pi * from_peak)) / 2
    return rule.rate * jnp.stack([1.0, rule.decay**step, cycle])[rule.schedule]


def initial_moments(parameters: Float[Array, "*n"]) -> tuple:
    return tuple(optimizer.init(parameters) for optimizer in OPTIMIZERS.values())


def descend(
    rule: Rule, rate: Scalar, parameters: Float[Array, "*n"], gradient: Float[Array, "*n"], moments: tuple
) -> tuple[Float[Array, "*n"], tuple]:
    """Step, then project into the box."""
    results = [optimizer.update(gradient, state) for optimizer, state in zip(OPTIMIZERS.values(), moments, strict=True)]
    directions, moments = zip(*results, strict=True)
    step = jnp.clip(rate * jax.lax.select_n(rule.optimizer, *directions), -rule.max_step, rule.max_step)
    return jnp.clip(parameters + step, *rule.bounds), moments
