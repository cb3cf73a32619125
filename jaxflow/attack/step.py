"""One pure step of patch training, for one run and for a population."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt8

from jaxflow import defaults
from jaxflow.arrays import Patch, Scalar, size_of
from jaxflow.attack.losses import cosine_similarity, masked_mean, roughness
from jaxflow.attack.optimizers import Rule, Setting, colour_of, descend, initial_moments
from jaxflow.attack.patch import disc_patch
from jaxflow.attack.placement import Placement, outside
from jaxflow.data.dataset import unit_range
from jaxflow.defenses import Pipeline


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Attack:
    """What all runs of a population share.

    `penalty_order` adds the paper's penalty on the patch's derivatives: 1 against LGS, 2 against ILP, 0 for none.
    """

    patch_size: int = defaults.PATCH_SIZE
    placement: Placement = dataclasses.field(default_factory=Placement)
    penalty_order: int = 0
    penalty_weight: float = defaults.PENALTY_WEIGHT


class Run(NamedTuple):
    """The state of one patch in training."""

    rule: Rule
    parameters: Float[Array, "size size 3"]
    moments: tuple

    @classmethod
    def start(cls, setting: Setting, patch_size: int) -> "Run":
        parameters = jnp.zeros((patch_size, patch_size, 3))
        return cls(setting.rule(), parameters, initial_moments(parameters))

    def patch(self) -> Patch:
        return disc_patch(colour_of(self.rule, self.parameters))


def run_step(
    pipeline: Pipeline,
    attack: Attack,
    run: Run,
    pixels: UInt8[Array, "t h w 3"],
    seed: Int[Array, ""],
    step: Int[Array, ""],
) -> tuple[Run, Scalar]:
    """Turn the flow outside the patch away from the defended clean flow. Returns the loss before the update.

    A step whose loss or gradient is not finite leaves the run as it was, and its loss is NaN.
    """
    frames = unit_range(pixels)
    clean = pipeline(frames)
    key = jax.random.fold_in(jax.random.key(seed), step)

    def loss_of(parameters: Array) -> Scalar:
        patch = run._replace(parameters=parameters).patch()
        overlay = attack.placement.place(key, patch, size_of(frames))
        loss = masked_mean(cosine_similarity(clean, pipeline(frames, overlay)), outside(overlay))
        return loss + attack.penalty_weight * roughness(patch, attack.penalty_order) if attack.penalty_order else loss

    loss, gradient = jax.value_and_grad(loss_of)(run.parameters)
    stepped = Run(run.rule, *descend(run.rule, run.parameters, gradient, run.moments))
    finite = jnp.isfinite(loss) & jnp.isfinite(gradient).all()
    return jax.tree.map(lambda new, old: jnp.where(finite, new, old), (stepped, loss), (run, jnp.nan))


@jax.jit
def population_step(
    pipeline: Pipeline,
    attack: Attack,
    runs: Run,
    pixels: UInt8[Array, "seeds t h w 3"],
    seeds: Int[Array, " seeds"],
    step: Int[Array, ""],
) -> tuple[Run, Float[Array, "seeds settings"]]:
    """`run_step` for runs stacked as [seeds, settings].

    The settings of a seed share its frames, so `vmap` defends them and finds their clean flow only once.
    """
    over_settings = jax.vmap(run_step, (None, None, 0, None, None, None))
    return jax.vmap(over_settings, (None, None, 0, 0, 0, None))(pipeline, attack, runs, pixels, seeds, step)
