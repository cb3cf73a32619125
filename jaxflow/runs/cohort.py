"""The runs that step together: some seeds with all their settings, on the devices."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxflow.attack import Attack, Setting
from jaxflow.attack.step import Run
from jaxflow.runs.checkpoints import State
from jaxflow.runs.layout import BY_RUN, BY_SEED, Layout


def first_state(attack: Attack, settings: Sequence[Setting], seed: int) -> State:
    return _named(_start(attack, _rules(settings), seed)) | {"losses": np.zeros((len(settings), 0), np.float32)}


def runs_of(attack: Attack, settings: Sequence[Setting], state: State) -> Run:
    """Stacked by setting."""
    start = _start(attack, _rules(settings), 0)
    parameters, moments = jax.tree.map_with_path(
        lambda path, leaf: state.get(_name(path), leaf), (start.parameters, start.moments)
    )
    return Run(start.rule, parameters, moments)


class Cohort:
    """A layout's empty places are filled with repeats, whose results are dropped."""

    def __init__(
        self, layout: Layout, attack: Attack, settings: Sequence[Setting], seeds: Sequence[int], states: Sequence[State]
    ) -> None:
        self.shape = len(seeds), len(settings)
        self.rows = np.resize(np.arange(len(seeds)), layout.seeds)
        self.seeds = layout.put(np.array(seeds, np.int32)[self.rows], BY_SEED)
        runs = jax.tree.map(lambda *x: np.stack(x)[self.rows], *(runs_of(attack, settings, s) for s in states))
        columns = np.resize(np.arange(len(settings)), (-(-len(settings) // layout.settings), layout.settings))
        chunks = [layout.put(jax.tree.map(lambda x, part=part: x[:, part], runs), BY_RUN) for part in columns]
        self._losses = list(np.moveaxis(np.stack([state["losses"] for state in states]), -1, 0))
        # One value, replaced at once, so that an interruption at any moment leaves a whole step.
        self._now: tuple[int, Sequence[Run], Sequence[Array]] = len(self._losses), chunks, ()

    @property
    def step(self) -> int:
        return self._now[0]

    @property
    def chunks(self) -> Sequence[Run]:
        return self._now[1]

    @property
    def loss(self) -> float | None:
        """The mean of the latest step whose losses have arrived."""
        return float(np.mean(self._losses[-1])) if self._losses else None

    def advance(self, chunks: Sequence[Run], losses: Sequence[Array]) -> None:
        """Waits for the step before this one, not for this one, so that the devices are never idle."""
        self._fetch_losses()
        self._now = self.step + 1, chunks, losses

    def states(self) -> list[State]:
        """One for each seed."""
        self._fetch_losses()
        whole = _named(jax.tree.map(lambda *parts: self._join(parts), *self.chunks))
        whole["losses"] = np.moveaxis(np.array(self._losses, np.float32).reshape(-1, *self.shape), 0, -1)
        return [{name: values[row] for name, values in whole.items()} for row in range(self.shape[0])]

    def _fetch_losses(self) -> None:
        if len(self._losses) < self.step:
            self._losses.append(self._join(self._now[2]))

    def _join(self, parts: Sequence[Array]) -> np.ndarray:
        return np.concatenate([np.asarray(part) for part in parts], 1)[: self.shape[0], : self.shape[1]]


@jax.jit
def _start(attack: Attack, rules: Any, seed: Array) -> Run:
    return jax.vmap(Run.start, (None, 0, None))(attack, rules, seed)


def _rules(settings: Sequence[Setting]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.asarray(np.stack(leaves)), *(setting.rule() for setting in settings))


def _named(runs: Run) -> State:
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path((runs.parameters, runs.moments))}


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
