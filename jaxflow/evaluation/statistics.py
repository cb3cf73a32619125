"""How sure a mean is."""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

_RESAMPLES = 2000
_MOST_KEPT = 2000  # pairs, whose weights in all resamples take 32 MB


class Estimate(NamedTuple):
    mean: float
    seed_deviation: float | None  # of the seeds' means; None for one seed
    interval: tuple[float, float] | None  # 95 %, by a bootstrap over the pairs; None for one pair
    seeds: int
    pairs: int


def estimate(values: Float[np.ndarray, "seeds pairs"]) -> Estimate:
    seeds, pairs = values.shape
    deviation = float(values.mean(1).std(ddof=1)) if seeds > 1 else None
    low, high = np.percentile(_resampled_means(values.mean(0)), [2.5, 97.5])
    return Estimate(float(values.mean()), deviation, (float(low), float(high)) if pairs > 1 else None, seeds, pairs)


def _resampled_means(values: Float[np.ndarray, " pairs"]) -> Float[np.ndarray, " resamples"]:
    if (pairs := len(values)) <= _MOST_KEPT:  # A report may have thousands of cells, which then share the draws.
        return _resampling(pairs) @ values
    rng = np.random.default_rng(0)
    return np.array([values[rng.integers(pairs, size=pairs)].mean() for _ in range(_RESAMPLES)])


@functools.lru_cache(maxsize=2)
def _resampling(pairs: int) -> Float[np.ndarray, "resamples pairs"]:
    """Each pair's weight in each resample. They are fixed, so that a report comes out the same every time."""
    return np.random.default_rng(0).multinomial(pairs, np.full(pairs, 1 / pairs), _RESAMPLES) / pairs
