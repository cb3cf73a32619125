"""What all the runs of a population share: the pipelines, the threat, the loss, and what a step sees."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxflow.arrays import Size
from jaxflow.attack.losses import DISTANCES, DamageLoss, FeatureLoss, FlowLoss
from jaxflow.defenses import Pipeline, ilp, lgs
from jaxflow.defenses.inpainting import ILP_ORDER
from jaxflow.defenses.smoothing import LGS_ORDER
from jaxflow.defenses.wrapping import function_of
from jaxflow.descriptions import Attack
from jaxflow.descriptions.components import STARTS, TARGETS
from jaxflow.errors import InputError, check_choice
from jaxflow.threats import PatchThreat, Threat
from jaxflow.threats.evasion import Evasion
from jaxflow.threats.patch import shaped
from jaxflow.threats.patterns import checkerboard


class Sampling(NamedTuple):
    """Each field is that of `Attack`."""

    batch: int = 1
    draws: int = 1
    updates: int = 1
    keep_pose: bool = False
    crop: Size | None = None
    augment: bool = False


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Objective:
    pipelines: Sequence[Pipeline]
    threat: Threat
    loss: FlowLoss | FeatureLoss | DamageLoss
    sampling: Sampling = dataclasses.field(default=Sampling(), metadata={"static": True})
    from_zero: bool = dataclasses.field(default=False, metadata={"static": True})  # and not from the threat's `init`
    evasion: Evasion | None = None
    # Of float32 products. Left to JAX, a TPU would round their inputs to bfloat16.
    precision: str = dataclasses.field(default="tensorfloat32", metadata={"static": True})

    def check(self, size: Size) -> None:
        """Refuse what cannot be trained on frames of this size. Not for use under `jit`."""
        rows, columns = self.sampling.crop or size
        if rows > size[0] or columns > size[1]:
            raise InputError(f"A {rows}×{columns} crop does not fit into {size[0]}×{size[1]} frames. Lower it.")
        self.threat.check((rows, columns))


def patch_objective(pipelines: Sequence[Pipeline], attack: Attack) -> Objective:
    """The objective that an `Attack` describes, whose start and target are names or arrays."""
    start: Any = attack.start
    if named := isinstance(start, str):
        check_choice("start", start, STARTS)
    patch = jnp.asarray(shaped(checkerboard(attack.patch_size, attack.protocol) if named else start, attack.placement))
    order = _penalty_order(pipelines[0].defense) if attack.penalty_order is None else attack.penalty_order
    penalties = order, attack.penalty_weight, attack.printability
    threat = PatchThreat(patch[..., 3:], attack.placement, None if named else patch[..., :3], penalties=penalties)
    sampling = Sampling(*(getattr(attack, name) for name in Sampling._fields))
    return Objective(list(pipelines), threat, _loss(pipelines, attack), sampling, named and start == "zero")


def _loss(pipelines: Sequence[Pipeline], attack: Attack) -> FlowLoss | FeatureLoss:
    distance, target, values = attack.distance, attack.target, jnp.float32(attack.target_scale)
    if distance == "features":
        for pipeline in pipelines:
            pipeline.check_features()
        return FeatureLoss()
    if not isinstance(target, str):
        target, values = "given", jnp.asarray(target)
    else:
        check_choice("target", target, TARGETS)
    if distance == "cosine" and target != "negated" and (target == "zero" or not values.any()):
        raise InputError("A target of zero flow has no direction for the cosine. Choose the distance epe or mse.")
    return FlowLoss(distance if callable(distance) else DISTANCES[str(distance)], target, values, attack.loss_on_patch)


def _penalty_order(defense: Any) -> int:
    """An attack on LGS or ILP penalises the derivatives that the defense looks at, whatever its parameters are."""
    function = function_of(defense)
    return LGS_ORDER if function is lgs else ILP_ORDER if function is ilp else 0
