"""The runs that step together: some seeds with all their settings, on the devices."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from jaxflow.attack.step import RunState
from jaxflow.runs.checkpoints import State
from jaxflow.runs.layout import BY_RUN, BY_SEED, Layout


def saved_state(runs: RunState, losses: np.ndarray) -> State:
    leaves = jax.tree.leaves_with_path(tuple(runs[1:]))
    return {_name(path): np.asarray(leaf) for path, leaf in leaves} | {"losses": losses}


def restored_runs(like: RunState, state: State) -> RunState:
    return RunState(like.setting, *jax.tree.map_with_path(lambda path, _: state[_name(path)], tuple(like[1:])))


class RunBatch:
    """Made from each seed's runs, stacked by setting. A layout's empty places get repeats, which are dropped."""

    def __init__(self, layout: Layout, seeds: Sequence[int], runs: Sequence[RunState], losses: np.ndarray) -> None:
        self.shape = _, settings = losses.shape[:2]
        self.rows = np.resize(np.arange(len(seeds)), layout.seeds)
        self.seeds = layout.put(np.array(seeds, np.int32)[self.rows], BY_SEED)
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves)[self.rows], *runs)
        columns = np.resize(np.arange(settings), (-(-settings // layout.settings), layout.settings))
        chunks = [layout.put(jax.tree.map(lambda x, part=part: x[:, part], stacked), BY_RUN) for part in columns]
        self._losses = list(np.moveaxis(losses, -1, 0))
        # One value, replaced at once, so that an interruption at any moment leaves a whole step.
        self._now: tuple[int, Sequence[RunState], Sequence[Array]] = len(self._losses), chunks, ()

    @property
    def step(self) -> int:
        return self._now[0]

    @property
    def chunks(self) -> Sequence[RunState]:
        return self._now[1]

    @property
    def loss(self) -> float | None:
        """The mean of the latest step whose losses have arrived."""
        return float(np.mean(self._losses[-1])) if self._losses else None

    def advance(self, chunks: Sequence[RunState], losses: Sequence[Array]) -> None:
        """Waits for the step before this one, not for this one, so that the devices are never idle."""
        self._fetch_losses()
        self._now = self.step + 1, chunks, losses

    def states(self) -> list[State]:
        """One for each seed."""
        self._fetch_losses()
        losses = np.moveaxis(np.array(self._losses, np.float32).reshape(-1, *self.shape), 0, -1)
        whole = saved_state(jax.tree.map(lambda *parts: self._join(parts), *self.chunks), losses)
        return [{name: values[row] for name, values in whole.items()} for row in range(self.shape[0])]

    def _fetch_losses(self) -> None:
        if len(self._losses) < self.step:
            self._losses.append(self._join(self._now[2]))

    def _join(self, parts: Sequence[Array]) -> np.ndarray:
        return np.concatenate([np.asarray(part) for part in parts], 1)[: self.shape[0], : self.shape[1]]


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
