"""Finished work, filed under a hash of all that decides it, so that none is done twice or taken for another.

runs/KEY/         patch.png, loss.csv and, written last, run.json
checkpoints/KEY/  a folder for each seed that is in training
scores/KEY/       scores.json, with the examples done so far, and views.npz
"""

import contextlib
import hashlib
import json
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from tqdm import tqdm

from jaxflow.attack import save_patch
from jaxflow.evaluation import Evaluation, Score
from jaxflow.evaluation.views import View
from jaxflow.files import replacing, write_csv
from jaxflow.runs.records import read_record, reading, write_record
from jaxflow.runs.training import TrainedPatch


def key_of(description: Mapping[str, Any]) -> str:
    """Unset fields do not count, so a new field that is unset by default keeps stored work valid."""
    chosen = {name: value for name, value in description.items() if value or type(value) in (int, float)}
    return hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()[:20]


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def run_folder(self, key: str) -> Path:
        return self.folder / "runs" / key

    def checkpoints(self, key: str) -> Path:
        return self.folder / "checkpoints" / key

    def has_run(self, key: str) -> bool:
        return (self.run_folder(key) / "run.json").exists()

    def save_run(self, key: str, fields: Mapping[str, Any], trained: TrainedPatch) -> None:
        folder = self.run_folder(key)
        save_patch(folder / "patch.png", trained.patch)
        write_csv(folder / "loss.csv", ["step", "loss"], enumerate(trained.losses.tolist(), 1))
        write_record(folder / "run.json", {"config": dict(fields), "fault": trained.fault})

    def fault(self, key: str) -> str | None:
        return read_record(self.run_folder(key) / "run.json")["fault"]

    def has_scores(self, key: str) -> bool:
        return self._progress(key)["finished"]

    def scores(self, key: str) -> Evaluation | None:
        """None unless every example is scored."""
        record = self._progress(key)
        if not record["finished"]:
            return None
        scores = [Score(*row) for example in record["examples"] for row in example]
        views = read_views(self.folder / "scores" / key / "views.npz")
        return Evaluation(scores, dict(zip(map(tuple, record["views"]), views, strict=False)))

    def score(
        self, key: str, work: Callable[[int], Iterator[Evaluation]], bar: tqdm, seconds: float, keep_views: bool
    ) -> None:
        """Go on with `work`, which scores the examples from a given one on, and keep what it yields."""
        record, folder, saved = self._progress(key), self.folder / "scores" / key, time.monotonic()
        bar.update(len(record["examples"]))

        def save(finished: bool = False) -> float:
            write_record(folder / "scores.json", record | {"finished": finished})
            return time.monotonic()

        try:
            for part in work(len(record["examples"])):
                if part.views and keep_views:
                    write_views(folder / "views.npz", list(part.views.values()))
                    record["views"] = list(part.views)
                record["examples"].append(part.scores)
                bar.update()
                if time.monotonic() - saved >= seconds:
                    saved = save()
        except KeyboardInterrupt:
            save()
            raise
        save(finished=True)

    @contextlib.contextmanager
    def lock(self, key: str) -> Iterator[bool]:
        """Whether this process now holds the piece of work. The lock ends with the process, however that ends."""
        (self.folder / "locks").mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            held = False
            with contextlib.suppress(filelock.Timeout):
                held = bool(stack.enter_context(filelock.FileLock(self.folder / "locks" / key, blocking=False)))
            yield held

    def _progress(self, key: str) -> dict[str, Any]:
        path = self.folder / "scores" / key / "scores.json"
        return read_record(path) if path.exists() else {"finished": False, "views": [], "examples": []}


def read_losses(folder: Path) -> np.ndarray:
    with reading(folder / "loss.csv", "Remove its folder to train that patch again."):
        return np.loadtxt(folder / "loss.csv", delimiter=",", skiprows=1, usecols=1, ndmin=1)


def write_views(path: Path, views: list[View]) -> None:
    arrays = {f"{index}.{name}": array for index, view in enumerate(views) for name, array in view._asdict().items()}
    with replacing(path) as draft:
        np.savez_compressed(draft, allow_pickle=False, **arrays)


def read_views(path: Path) -> list[View]:
    if not path.exists():
        return []
    with reading(path, "Remove it; only pictures need it."), np.load(path) as arrays:
        count = len(arrays) // len(View._fields)
        return [View(*(arrays[f"{index}.{name}"] for name in View._fields)) for index in range(count)]
