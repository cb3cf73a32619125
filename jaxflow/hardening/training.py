"""The loop of fine-tuning: attack a batch, take the gradient, step the weights, and let the patches step too."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float

from jaxflow.arrays import Size
from jaxflow.data import Dataset
from jaxflow.data.loader import prefetch
from jaxflow.descriptions.components import Hardening
from jaxflow.errors import InputError
from jaxflow.hardening import programs
from jaxflow.hardening.adversaries import PairAdversary, Pool, PoolAdversary
from jaxflow.hardening.batches import Batch, read_batch
from jaxflow.hardening.programs import BY_PAIR, EVERYWHERE
from jaxflow.networks import Network
from jaxflow.ops import memory
from jaxflow.progress import Callback, reporting
from jaxflow.runs.checkpoints import latest_step, restore_state, save_state

# For each place in the batch, the steps for which it keeps its pair and pose. There a patch adapts to one pair.
_HELD = (1, 1, 1, 20)
_WARM_UP = 0.05  # of the steps

type Adversary = PoolAdversary | PairAdversary


class _State(NamedTuple):
    weights: list[Array]
    moments: Any
    pools: list[Pool]  # one for each part of the batch, or none without a `PoolAdversary`
    losses: tuple  # of each step so far


class FineTuner:
    """Compiles the step for the most pairs that fit on the devices at once. A batch then goes through in parts.

    Args:
        turns: The adversaries take turns step by step, and so do the variants within each of these lists.
    """

    def __init__(
        self, network: Network, dataset: Dataset, turns: Sequence[Sequence[Adversary]], hardening: Hardening, crop: Size
    ) -> None:
        memory.make_room_for_programs()
        self.dataset, self.turns, self.hardening, self.crop = dataset, turns, hardening, crop
        count = max(_divisors(hardening.batch, jax.local_device_count()))
        self.mesh = Mesh(np.array(jax.local_devices()[:count]), ("pairs",))
        weights, self.structure = jax.tree.flatten(network)
        self.original = self._put(weights, EVERYWHERE)
        # One pair keeps a CPU busy.
        for each in _divisors(hardening.batch // count, 1 if jax.default_backend() == "cpu" else hardening.batch):
            self.at_once = each * count
            needed, limit = self._compile(), memory.bytes_to_spare(count)
            if needed <= limit:
                return
        raise InputError(f"{memory.shortage('Fine-tuning on one pair', needed, limit)}\nLower crop or size.")

    def train(
        self, checkpoints: Path | None, checkpoint_seconds: float, callback: Callback
    ) -> tuple[Network, Float[np.ndarray, " steps"]]:
        """Return the network and each step's loss, which is NaN where a step was skipped.

        It goes on from the checkpoints if there are any, and leaves its last one there.
        """
        state, steps = self._first_state(), self.hardening.steps
        if first := latest_step(checkpoints) if checkpoints else 0:
            state = self._restored(state, restore_state(Path(checkpoints or ""), first))
        saved = time.monotonic()

        def save() -> float:
            if checkpoints and len(state.losses) > latest_step(checkpoints):
                save_state(checkpoints, len(state.losses), self._stored(state))
            return time.monotonic()

        try:
            with reporting(callback, "Hardening", steps, "step", first) as advance:
                for parts in prefetch(self._read, range(first, steps)):
                    state = self._step(state, parts)
                    # The loss of the step before, so that the devices are never idle.
                    advance(1, float(state.losses[-2]) if len(state.losses) > 1 else None)
                    if time.monotonic() - saved >= checkpoint_seconds:
                        saved = save()
        finally:
            save()
        weights = jax.device_put(jax.device_get(state.weights))
        return jax.tree.unflatten(self.structure, weights), np.array(state.losses, np.float32)

    def _step(self, state: _State, parts: Sequence[Batch]) -> _State:
        step, pools, found = len(state.losses), list(state.pools), []
        variants = self.turns[step % len(self.turns)]
        adversary = variants[step // len(self.turns) % len(variants)]
        for number, batch in enumerate(parts):
            batch, complete = self._put(batch, BY_PAIR), batch.known.all()
            if not complete:
                batch = self._with_precision(programs.labelled, self.mesh, self.structure, self.original, batch)
            if isinstance(adversary, PoolAdversary):
                attacked = adversary.attack(pools[number], batch)
            else:
                attacked = adversary.attack(jax.tree.unflatten(self.structure, state.weights), batch)
            of_weights, of_frames = memory.in_turn(self._gradients(state.weights, batch, *self._put(attacked, BY_PAIR)))
            if isinstance(adversary, PoolAdversary):
                pools[number] = adversary.learn(pools[number], batch, of_frames)
            found.append(of_weights)
        weights, moments, loss = programs.descend(state.weights, state.moments, found, self._rate(step))
        return _State(weights, moments, pools, (*state.losses, loss))

    def _rate(self, step: int) -> np.float32:
        """It rises briefly, and then falls along a cosine."""
        progress = (step + 0.5) / self.hardening.steps
        share = min(progress / _WARM_UP, (1 + math.cos(math.pi * progress)) / 2)
        return np.float32(self.hardening.learning_rate * share)

    def _read(self, step: int) -> list[Batch]:
        held = np.resize(_HELD, self.hardening.batch)
        draws = (step // held * held * self.hardening.batch + np.arange(self.hardening.batch)).reshape(-1, self.at_once)
        return [read_batch(self.dataset, self.crop, self.hardening.seed, part.tolist()) for part in draws]

    def _compile(self) -> int:
        """Returns the bytes that a part of a batch takes on a device."""
        batch = read_batch(self.dataset, self.crop, 0, [0] * self.at_once)
        arguments = self.original, *self._put((batch, batch.pixels.astype(np.float32), batch.known), BY_PAIR)
        lowered = self._with_precision(programs.gradients.lower, self.mesh, self.structure, *arguments)
        self._gradients = lowered.compile()
        return memory.bytes_needed(self._gradients)

    def _first_state(self) -> _State:
        pools = [one.first_pool(self.hardening.batch) for one, *_ in self.turns if isinstance(one, PoolAdversary)]
        moments = self._put(programs.OPTIMIZER.init(self.original), EVERYWHERE)
        return _State(self.original, moments, self._split(pools), ())

    def _split(self, pools: Sequence[Pool]) -> list[Pool]:
        parts = [slice(start, start + self.at_once) for start in range(0, self.hardening.batch, self.at_once)]
        return [self._put(Pool(*(values[part] for values in pool)), BY_PAIR) for pool in pools for part in parts]

    def _stored(self, state: _State) -> dict[str, np.ndarray]:
        """With the pool in one piece, so that any number of devices can take it up."""
        arrays = {str(place): np.asarray(leaf) for place, leaf in enumerate(jax.tree.leaves(state[:2]))}
        arrays |= zip(Pool._fields, map(np.concatenate, zip(*state.pools, strict=True)), strict=False)
        return arrays | {"losses": np.array(state.losses, np.float32)}

    def _restored(self, like: _State, arrays: dict[str, Any]) -> _State:
        leaves, structure = jax.tree.flatten(like[:2])
        learned = jax.tree.unflatten(structure, [arrays[str(place)] for place in range(len(leaves))])
        weights, moments = self._put(learned, EVERYWHERE)
        pools = [Pool(*(arrays[name] for name in Pool._fields))] if like.pools else []
        return _State(weights, moments, self._split(pools), tuple(arrays["losses"]))

    def _put(self, tree: Any, spec: PartitionSpec) -> Any:
        return jax.device_put(tree, NamedSharding(self.mesh, spec))

    @staticmethod
    def _with_precision(function: Callable, *arguments: Any) -> Any:
        """Left to JAX, a TPU would round the inputs of every product to bfloat16."""
        with jax.default_matmul_precision("tensorfloat32"):
            return function(*arguments)


def _divisors(number: int, most: int) -> list[int]:
    """The largest first."""
    return [divisor for divisor in range(min(number, most), 0, -1) if number % divisor == 0]
