"""How a population lies on this host's devices, and the programs that step it there.

Runs are stacked as [seeds, settings], and the mesh has those two axes. Runs need no collectives. The settings
of a seed share its frames and its clean flow; those that do not fit at once follow in further chunks.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from jaxflow.attack.step import Batch, RunState, StepCounter, prepare, update
from jaxflow.ops.batching import over_axis

EVERYWHERE, BY_SEED, BY_RUN = PartitionSpec(), PartitionSpec("seeds"), PartitionSpec("seeds", "settings")

_UPDATE_COST = 3  # in forward passes, roughly


class Layout(NamedTuple):
    mesh: Mesh
    seeds: int  # stepped at once, on all the devices together
    settings: int

    @classmethod
    def plan(cls, seeds: int, settings: int, population: int) -> "Layout":
        """The quickest one with at most `population` runs on a device at once."""
        devices = jax.local_devices()
        shapes = [(a, min(len(devices) // a, settings)) for a in range(1, min(len(devices), seeds) + 1)]
        a, b = min(shapes, key=lambda s: math.ceil(seeds / s[0]) * (1 + _UPDATE_COST * math.ceil(settings / s[1])))
        width = _even_part(math.ceil(settings / b), population)
        # Seeds share nothing, so a CPU gains nothing from stacking them.
        height = 1 if jax.default_backend() == "cpu" else _even_part(math.ceil(seeds / a), population // width)
        return cls(Mesh(np.reshape(np.array(devices[: a * b]), (a, b)), ("seeds", "settings")), a * height, b * width)

    @property
    def population(self) -> int:
        return self.seeds * self.settings // self.mesh.size

    def put(self, tree: Any, spec: PartitionSpec) -> Any:
        return jax.device_put(tree, NamedSharding(self.mesh, spec))


# Both programs take the objective flattened: to walk a network at each call is slower than a step.


@jax.jit(static_argnums=(0, 1))
def prepare_all(mesh: Mesh, structure: Any, leaves: list, counter: StepCounter, seeds: Array, pixels: Array) -> Batch:
    def on_device(leaves: list[Array], counter: StepCounter, *stacked: Array) -> Batch:
        return over_axis(functools.partial(prepare, jax.tree.unflatten(structure, leaves), counter))(*stacked)

    return _spread(on_device, mesh, (BY_SEED, BY_SEED), BY_SEED)(leaves, counter, seeds, pixels)


@jax.jit(static_argnums=(0, 1, 2))
def update_all(mesh: Mesh, structure: Any, optimizers: tuple, *arguments: Any) -> tuple[RunState, Array]:
    """The arguments are the objective's leaves, the step counter, the seeds, their batches and the runs."""

    def on_device(leaves: list[Array], counter: StepCounter, *stacked: Any) -> tuple[RunState, Array]:
        one = functools.partial(update, jax.tree.unflatten(structure, leaves), optimizers, counter)
        return over_axis(over_axis(one, shared=2))(*stacked)

    return _spread(on_device, mesh, (BY_SEED, BY_SEED, BY_RUN), BY_RUN)(*arguments)


def _spread(function: Callable, mesh: Mesh, inputs: tuple[PartitionSpec, ...], output: PartitionSpec) -> Callable:
    specs = (EVERYWHERE, EVERYWHERE, *inputs)
    # The check of varying axes rejects a scan whose carry starts as zeros.
    return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=output, check_vma=False)


def _even_part(count: int, most: int) -> int:
    """The size of the fewest equal parts, of at most `most` each, that hold `count`."""
    return math.ceil(count / math.ceil(count / most))
