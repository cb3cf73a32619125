"""Whether two datasets share an example."""

import hashlib
from collections.abc import Iterator

import numpy as np

from jaxflow.data.dataset import Dataset
from jaxflow.data.loader import prefetch

_MOST_READ = 500  # pairs of each dataset


def shared_example(first: Dataset, second: Dataset) -> str | None:
    """The name in the second dataset of an example that the first has too.

    Parts of the same files are compared by name. Beyond that, samples are compared by their pixels, to find copies.
    """
    same_files = first.files and {path.resolve() for path in first.files} == {path.resolve() for path in second.files}
    if same_files and (names := sorted({*first.names} & {*second.names})):
        return names[0]
    known = {digest for _, digest in _digests(first)}
    return next((name for name, digest in _digests(second) if digest in known), None)


def _digests(dataset: Dataset) -> Iterator[tuple[str, bytes]]:
    """Blank pairs are left out, since unrelated videos may both have them."""
    sample = dataset.sample(_MOST_READ)
    for name, frames in zip(sample.names, prefetch(sample.frames, range(len(sample))), strict=True):
        if np.ptp(pair := np.asarray(frames)[-2:]):
            yield name, hashlib.sha256(pair.tobytes()).digest()
