"""The state of one seed's runs, kept by orbax. It is plain arrays by name, so any devices can take it up."""

import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from jaxflow.runs.records import reading

type State = dict[str, np.ndarray]


def latest_step(folder: Path) -> int:
    if not folder.exists():
        return 0
    with _manager(folder) as manager:
        return manager.latest_step() or 0


def save_state(folder: Path, step: int, state: State) -> None:
    """The checkpoint before it goes only once this one is whole."""

    def save() -> None:
        with _manager(folder, tidy=True) as manager:
            manager.save(step, args=_Arrays(state))

    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(1) as thread:  # signals reach the main thread only, so none cuts the saving short
        thread.submit(save).result()


def restore_state(folder: Path, step: int) -> State:
    with reading(folder, "Remove it to train that seed from its start."), _manager(folder) as manager:
        return manager.restore(step, args=_Arrays({}))


def _manager(folder: Path, tidy: bool = False) -> ocp.CheckpointManager:
    """`tidy` removes unfinished checkpoints in a thread that only `save` waits for. Left to run, it could take
    the next checkpoint while that is written."""
    host = jax.process_index()
    options = ocp.CheckpointManagerOptions(
        max_to_keep=1,
        create=False,
        cleanup_tmp_directories=tidy,
        enable_async_checkpointing=False,
        multiprocessing_options=ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host}),
    )
    return ocp.CheckpointManager(folder.resolve(), options=options)


class _ArraysHandler(ocp.CheckpointHandler):
    """Each host keeps runs of its own, but orbax's array handlers write host arrays on the first host only."""

    def save(self, directory: Any, args: "_Arrays") -> None:
        with Path(directory, "arrays.npz").open("wb") as file:
            np.savez(file, allow_pickle=False, **args.state)
            file.flush()
            os.fsync(file.fileno())

    def restore(self, directory: Any, args: "_Arrays") -> State:
        with np.load(Path(directory, "arrays.npz")) as arrays:
            return dict(arrays)

    @classmethod
    def typestr(cls) -> str:
        return "jaxflow.arrays"  # stored in checkpoints, so not the class's path


@ocp.args.register_with_handler(_ArraysHandler, for_save=True, for_restore=True)
@dataclasses.dataclass
class _Arrays(ocp.args.CheckpointArgs):
    state: State
