"""Telling the caller how far a piece of work has come."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tqdm import tqdm


class Progress(NamedTuple):
    task: str  # such as "Training vanilla on raft"
    done: int  # in steps, pairs or candidates
    total: int
    loss: float | None = None  # in training, the mean over the runs of the latest step that has finished


type Callback = Callable[[Progress], object] | None  # None draws progress bars


def silent(_: Progress) -> None:
    """The callback that reports nothing."""


@contextlib.contextmanager
def reporting(callback: Callback, task: str, total: int, unit: str, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield `advance(count, loss)`, which passes the progress to the callback or to a bar."""

    def advance(count: int = 1, loss: float | None = None) -> None:
        nonlocal done
        done += count
        if callback:
            callback(Progress(task, done, total, loss))
        elif loss is not None:
            bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
        bar.update(count)

    with tqdm(desc=task, total=total, initial=done, unit=unit, disable=bool(callback) or not total) as bar:
        yield advance
