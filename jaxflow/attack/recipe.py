"""What all the runs of a population share: the patch's shape and start, the loss, and what a step sees."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxflow import defaults
from jaxflow.arrays import Flow, Patch, Size
from jaxflow.attack.losses import DISTANCES, TARGETS
from jaxflow.attack.patch import random_patch
from jaxflow.attack.placement import Placement
from jaxflow.errors import InputError, check_choice

STARTS = ("zero", "random")


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True)
class Attack:
    """The defaults are the attack of Scheurer et al. Each field is the config field of its name, but for:

    Attributes:
        penalty_order: Adds the penalty on the patch's derivatives: 1 against LGS, 2 against ILP, 0 for none.
        protocol: "ranjan" takes that paper's smaller disc, counts the patch's own pixels in the loss, and
            keeps one pose for all the updates of a step.
    """

    patch_size: int = defaults.PATCH_SIZE
    placement: Placement = dataclasses.field(default_factory=Placement)
    penalty_order: int = 0
    penalty_weight: float = defaults.PENALTY_WEIGHT
    distance: str = "cosine"
    target: str | Flow = "negated"
    target_scale: float = 1.0
    start: str | Patch = "zero"
    batch: int = 1
    updates: int = 1
    crop: Size | None = None
    augment: bool = False
    protocol: str = "wacv"
    draws: int = 1
    printability: float = 0.0

    def check(self, size: Size) -> None:
        """Refuse what cannot be trained on frames of this size. Not for use under `jit`."""
        check_choice("protocol", self.protocol, defaults.PROTOCOLS)
        check_choice("distance", self.distance, [*DISTANCES, "features"])
        for name, choices in (("target", TARGETS), ("start", STARTS)):
            if isinstance(getattr(self, name), str):
                check_choice(name, getattr(self, name), choices)
        if self.distance == "cosine" and not self._target_has_direction():
            raise InputError("A target of zero flow has no direction for the cosine. Choose the distance epe or mse.")
        if min(self.batch, self.updates, self.draws) < 1:
            raise InputError("batch, updates and draws must be at least 1.")
        rows, columns = self.crop or size
        if rows > size[0] or columns > size[1]:
            raise InputError(f"A {rows}×{columns} crop does not fit into {size[0]}×{size[1]} frames. Lower it.")
        self.placement.check(self.first_patch(0), (rows, columns))

    def first_patch(self, seed: int | jax.Array) -> Patch:
        """Its alpha is the patch's shape. Its colours are the start, unless that is "zero"."""
        return random_patch(self.patch_size, seed, self.protocol) if isinstance(self.start, str) else self.start

    def _target_has_direction(self) -> bool:
        if not isinstance(self.target, str):
            return bool(jnp.any(self.target))
        return self.target == "negated" or (self.target != "zero" and self.target_scale != 0)

    def tree_flatten(self) -> tuple[tuple[dict[str, Any]], tuple]:
        """A target or a start given as an array is a leaf. All else decides the program."""
        arrays = {name: vars(self)[name] for name in ("target", "start") if not isinstance(vars(self)[name], str)}
        return (arrays,), tuple(sorted(item for item in vars(self).items() if item[0] not in arrays))

    @classmethod
    def tree_unflatten(cls, fixed: tuple, children: Any) -> "Attack":
        attack = object.__new__(cls)  # JAX also rebuilds pytrees around placeholders
        vars(attack).update(fixed, **children[0])
        return attack
