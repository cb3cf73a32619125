"""Finished work, filed under a hash of all that decides it, so that none is done twice or taken for another.

runs/KEY/         the parameters, such as patch.png; loss.csv; and, written last, run.json
checkpoints/KEY/  a folder for each seed that is in training
scores/KEY/       scores.json, with the examples done so far, and views.npz
"""

import contextlib
import functools
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from jaxflow.evaluation import Score, Scores
from jaxflow.evaluation.views import View
from jaxflow.files import replacing, write_csv
from jaxflow.runs.records import read_record, reading, write_record


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @functools.cached_property
    def holds_format1(self) -> bool:
        """Keys of format version 1 have 20 digits, and later ones more."""
        pieces = (path for kind in ("runs", "checkpoints", "scores") for path in self.folder.glob(f"{kind}/*"))
        return any(len(path.name) == 20 for path in pieces)

    def has_run(self, key: str) -> bool:
        return (self.folder / "runs" / key / "run.json").exists()

    def finish_run(self, key: str, fields: Mapping[str, Any], losses: np.ndarray, fault: str | None) -> None:
        """Call this once the run's parameters are in its folder."""
        write_csv(self.folder / "runs" / key / "loss.csv", ["step", "loss"], enumerate(losses.tolist(), 1))
        write_record(self.folder / "runs" / key / "run.json", {"config": dict(fields), "fault": fault})

    def scores(self, key: str) -> Scores | None:
        """None unless every example is scored."""
        if not (record := self.progress(key))["finished"]:
            return None
        scores = [Score(*row) for example in record["examples"] for row in example]
        views = read_views(self.folder / "scores" / key / "views.npz")
        return Scores(scores, dict(zip(map(tuple, record["views"]), views, strict=False)))

    def score(
        self, key: str, work: Callable[[int], Iterator[Scores]], advance: Callable, seconds: float, keep_views: bool
    ) -> None:
        """Go on with `work`, which scores the examples from a given one on, and keep what it yields."""
        record, folder, saved = self.progress(key), self.folder / "scores" / key, time.monotonic()

        def save(finished: bool = False) -> float:
            write_record(folder / "scores.json", record | {"finished": finished})
            return time.monotonic()

        try:
            for part in work(len(record["examples"])):
                if part.views and keep_views:
                    write_views(folder / "views.npz", list(part.views.values()))
                    record["views"] = list(part.views)
                record["examples"].append(part.scores)
                advance()
                if time.monotonic() - saved >= seconds:
                    saved = save()
        except KeyboardInterrupt:
            save()
            raise
        save(finished=True)

    def adopt(self, kind: str, old_key: str, key: str) -> None:
        """Copy an earlier release's work to its present key. That happens once, so later changes are noticed."""
        old, new = (self.folder / kind / name for name in (old_key, key))
        with filelock.FileLock(old / ".lock") if old.exists() else contextlib.nullcontext():
            if old.exists() and not (old / "adopted").exists() and not new.exists():
                shutil.copytree(old, new.with_suffix(".draft"), dirs_exist_ok=True).rename(new)
                (old / "adopted").write_text(key)

    @contextlib.contextmanager
    def lock(self, key: str) -> Iterator[bool]:
        """Whether this process now holds the piece of work. The lock ends with the process, however that ends."""
        (self.folder / "locks").mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            held = False
            with contextlib.suppress(filelock.Timeout):
                held = bool(stack.enter_context(filelock.FileLock(self.folder / "locks" / key, blocking=False)))
            yield held

    def progress(self, key: str) -> dict[str, Any]:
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
