"""An attack that needs no gradient: random gratings, and then random changes to the best of them."""

from collections.abc import Callable

import numpy as np

from jaxflow.arrays import Patch
from jaxflow.data.dataset import Dataset, unit_range
from jaxflow.defenses import Pipeline
from jaxflow.descriptions import Evaluation
from jaxflow.evaluation.metrics import robustness_error
from jaxflow.evaluation.scoring import pose_key
from jaxflow.threats import posed
from jaxflow.threats.patterns import disc_patch, grating

_PAIRS = 2  # each candidate meets the same ones in the same poses, so that luck cannot win
_GRATING_SHARE = 0.5  # of the candidates


def search(
    pipeline: Pipeline, dataset: Dataset, evaluation: Evaluation, size: int, flows: int, advance: Callable
) -> Patch:
    """The best patch that about `flows` flows find, by the distance from the undefended clean flow."""
    seed, protocol = evaluation.seed, evaluation.protocol
    generator, examples = np.random.default_rng(seed), dataset.sample(_PAIRS)
    scenes = [(unit_range(examples.frames(i)), pose_key(seed, name)) for i, name in enumerate(examples.names)]
    cleans = [pipeline.undefended(frames) for frames, _ in scenes]

    def harm(patch: Patch) -> float:
        total = 0.0
        for (frames, key), clean in zip(scenes, cleans, strict=True):
            attacked, visible = posed(patch, evaluation.placement).apply(frames, key, clean)
            total += float(robustness_error(clean, pipeline(attacked, key, frames), visible))
        return total

    count, best, most = candidate_count(flows), grating(generator, size), -np.inf
    for number in range(count):
        colours = grating(generator, size)
        if number >= _GRATING_SHARE * count:
            side = generator.integers(size // 4, size // 2 + 1) + 1
            window = tuple(slice(start, start + side) for start in generator.integers(0, size - side + 1, 2))
            piece, colours = colours[window], best.copy()
            colours[window] = piece
        if (found := harm(disc_patch(colours, protocol))) > most:
            best, most = colours, found
        advance()
    return disc_patch(best, protocol)


def candidate_count(flows: int) -> int:
    return max(flows // _PAIRS, 1)
