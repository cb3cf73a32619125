"""Reading ahead in threads, so that loading overlaps the device's work."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

_MAX_THREADS = 12


def prefetch[Key, Item](read: Callable[[Key], Item], keys: Iterable[Key], threads: int = 0) -> Iterator[Item]:
    """`map(read, keys)`, a bounded number of items ahead. Decoding and resizing release the GIL."""
    threads, keys = threads or min(cv2.getNumberOfCPUs(), _MAX_THREADS), iter(keys)
    with ThreadPoolExecutor(threads) as pool:
        pending = collections.deque(pool.submit(read, key) for key in itertools.islice(keys, threads))
        while pending:
            item = pending.popleft().result()
            pending.extend(pool.submit(read, key) for key in itertools.islice(keys, 1))
            yield item


def training_index(length: int, seed: int, place: int) -> int:
    """The example at a place in training. Each pass over the data has its own order, which the seed alone decides."""
    return int(_order(length, seed, place // length)[place % length])


@functools.lru_cache(maxsize=64)
def _order(length: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(length)
