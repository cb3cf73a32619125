"""A video of a patch at work: the clean and the attacked frames side by side, each above its flow."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from jaxflow.data.dataset import Dataset, unit_range
from jaxflow.data.images import to_bytes
from jaxflow.data.loader import prefetch
from jaxflow.data.video import write_video
from jaxflow.defenses import Pipeline
from jaxflow.evaluation.scoring import full_precision, pose_key
from jaxflow.evaluation.views import View, make_view
from jaxflow.report.colours import colour_scale
from jaxflow.report.pictures import flow_picture
from jaxflow.threats import Perturbation

_FRAME_RATE = 10


def clip_views(pipeline: Pipeline, threat: Perturbation, dataset: Dataset, seed: int) -> Iterator[tuple[View, ...]]:
    """The threat keeps the draws of the first example, where scoring draws anew for each."""
    for name, pixels in zip(dataset.names, prefetch(dataset.frames, range(len(dataset))), strict=True):
        frames, key = unit_range(pixels), pose_key(seed, name)
        with full_precision():
            clean = pipeline(frames, key, frames)
            attacked, visible = threat.apply(frames, pose_key(seed, dataset.names[0]), clean)
            halves = (frames, clean, visible | True), (attacked, pipeline(attacked, key, frames), visible)
        yield tuple(make_view(pipeline.defended(x, key, frames)[-2], flow, mask, None) for x, flow, mask in halves)


def write_clip(path: Path, views: Iterator[tuple[View, ...]], advance: Callable) -> None:
    """One colour scale, that of the first clean flow, holds throughout."""
    first = next(views)
    scale = colour_scale([first[0].flow])

    def pictures() -> Iterator[np.ndarray]:
        for pair in itertools.chain([first], views):
            yield np.hstack([np.vstack([view.frame, to_bytes(flow_picture(view, scale))]) for view in pair])
            advance()

    write_video(path, pictures(), _FRAME_RATE)
