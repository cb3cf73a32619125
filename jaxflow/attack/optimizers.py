"""How a threat's parameters follow their gradient.

The optimizer, its rate, its schedule and the box constraint are traced values. Every optimizer runs and one
result is kept, which costs nothing on a patch and lets all settings share one program and one clean flow.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from jaxflow.arrays import Scalar
from jaxflow.descriptions import Setting
from jaxflow.descriptions.components import SCHEDULES
from jaxflow.threats import Threat

OPTIMIZERS = {
    "ifgsm": optax.sign_sgd(1.0),
    "sgd": optax.sgd(1.0, momentum=0.9),
    "adam": optax.adam(1.0),
    "pgd": optax.sgd(1.0),  # with each step clipped to ±max_step
    # Dong et al., CVPR 2018: the sign of a momentum to which every gradient adds alike, however long it is.
    "mifgsm": optax.chain(optax.normalize_by_update_norm(eps=1e-30), optax.trace(0.9), optax.sign_sgd(1.0)),
}
_IFGSM_BOUND = 100.0  # under tanh, the paper's code keeps I-FGSM's variables within this
_CYCLE_START, _CYCLE_END = 1 / 25, 1 / 25e4  # of the peak rate, as in PyTorch
_SATURATED = 1 - 1 / 256  # tanh of the largest starting variable; it still rounds to black or white


class OptimizerParameters(NamedTuple):
    """Settings as arrays. With `tanh`, the optimizer's variables w stand for the parameters (tanh w + 1) / 2."""

    optimizer: Array
    rate: Array
    max_step: Array
    schedule: Array
    decay: Array
    warm_up: Array
    tanh: Array
    bound: Array


def stack_settings(settings: Sequence[Setting]) -> tuple[tuple, OptimizerParameters]:
    """The optax transformations, and for each setting the choice among them with its other parameters."""
    own = [setting.optimizer for setting in settings if not isinstance(setting.optimizer, str)]
    optimizers: dict[Any, Any] = OPTIMIZERS | {given: given(1.0) if callable(given) else given for given in own}
    rows = [
        (
            list(optimizers).index(s.optimizer),
            1.0 if isinstance(s.optimizer, optax.GradientTransformation) else s.learning_rate,
            s.max_step if s.optimizer == "pgd" else math.inf,
            SCHEDULES.index(s.schedule),
            s.decay,
            s.warm_up,
            s.box == "tanh",
            _IFGSM_BOUND if s.optimizer == "ifgsm" else math.inf,
        )
        for s in settings
    ]
    return tuple(optimizers.values()), OptimizerParameters(*(jnp.asarray(np.array(x)) for x in zip(*rows, strict=True)))


def parameters_of(setting: OptimizerParameters, variables: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return jnp.where(setting.tanh, (jnp.tanh(variables) + 1) / 2, variables)


def variables_of(setting: OptimizerParameters, parameters: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return jnp.where(setting.tanh, jnp.arctanh(jnp.clip(2 * parameters - 1, -_SATURATED, _SATURATED)), parameters)


def rate_at(setting: OptimizerParameters, step: Int[Array, ""], steps: int | Int[Array, ""]) -> Scalar:
    # Not optax's schedules, whose boundaries cannot be traced.
    progress = step / jnp.maximum(steps - 1, 1)
    rising = progress < setting.warm_up
    from_peak = jnp.abs(progress - setting.warm_up) / jnp.where(rising, setting.warm_up, 1 - setting.warm_up)
    floor = jnp.where(rising, _CYCLE_START, _CYCLE_END)
    cycle = floor + (1 - floor) * (1 + jnp.cos(jnp.pi * from_peak)) / 2
    return setting.rate * jnp.stack([1.0, setting.decay**step, cycle])[setting.schedule]


def descend(
    optimizers: tuple, setting: OptimizerParameters, rate: Scalar, variables: Array, gradient: Array, moments: tuple
) -> tuple[Array, tuple]:
    results = [o.update(gradient, state, variables) for o, state in zip(optimizers, moments, strict=True)]
    directions, moments = zip(*results, strict=True)
    step = rate * jax.lax.select_n(setting.optimizer, *directions)
    return variables + jnp.clip(step, -setting.max_step, setting.max_step), moments


def project(threat: Threat, setting: OptimizerParameters, variables: Array) -> Array:
    """Under tanh, the change of variables keeps the parameters in [0, 1]. Otherwise the threat bounds them."""
    return jnp.where(setting.tanh, jnp.clip(variables, -setting.bound, setting.bound), threat.project(variables))
