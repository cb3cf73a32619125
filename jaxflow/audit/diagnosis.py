"""Why a defense fails: what it alters, and where a patch does its damage."""

import dataclasses
from typing import NamedTuple

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from jaxflow.arrays import Frames, Overlay, Patch, size_of
from jaxflow.attack import Placement
from jaxflow.attack.placement import Pose, outside
from jaxflow.data.dataset import Dataset, unit_range
from jaxflow.defenses import Pipeline
from jaxflow.defenses.pipeline import paste
from jaxflow.evaluation.metrics import length
from jaxflow.evaluation.scoring import full_precision, pose_key

_ALTERED = 1.5 / 255  # more than rounding to 8 bits explains
_MAP_CELLS = 16
_NEAREST = 4  # pixels; the rings around a patch double in radius from here


class Detection(NamedTuple):
    """Shares of pixels, over all the pairs. A pixel is detected if the defense alters it."""

    clean_share: float
    attacked_share: float
    precision: float | None  # None if nothing is altered
    recall: float


class Damage(NamedTuple):
    by_position: list[list[float]]  # robustness with the upright patch in each cell of a grid over the frame
    distances: list[int]  # the outer radius of each ring around the patch's edge, in pixels
    by_distance: list[float]


def altered(pipeline: Pipeline, frames: Frames, overlay: Overlay, key: jax.Array) -> Bool[np.ndarray, "h w"]:
    change = pipeline.defended(frames, overlay, key)[-2] - paste(frames, overlay)[-2]
    return np.asarray(jnp.abs(change).max(-1) > _ALTERED)


def detection(pipeline: Pipeline, patch: Patch, dataset: Dataset, placement: Placement, seed: int) -> Detection:
    counts = np.zeros(5)
    for index, name in enumerate(dataset.names):
        frames, key = unit_range(dataset.frames(index)), pose_key(seed, name)
        overlay = placement.place(key, patch, size_of(frames))
        clean, attacked = (altered(pipeline, frames, sheet, key) for sheet in (0 * overlay, overlay))
        covered = ~np.asarray(outside(overlay))
        counts += clean.size, clean.sum(), attacked.sum(), covered.sum(), (attacked & covered).sum()
    pixels, clean_count, attacked_count, patch_count, found = counts.tolist()
    precision = found / attacked_count if attacked_count else None
    return Detection(clean_count / pixels, attacked_count / pixels, precision, found / patch_count)


def damage(pipeline: Pipeline, patch: Patch, dataset: Dataset, seed: int) -> Damage:
    h, w = size = size_of(dataset.frames(0))
    dataset, rows = dataclasses.replace(dataset, size=size), max(round((_MAP_CELLS * h / w) ** 0.5), 1)
    by_position = np.zeros((rows, max(_MAP_CELLS // rows, 1)))
    radii = _NEAREST * 2 ** np.arange(max(int(np.log2(np.hypot(h, w) / _NEAREST)), 0) + 2)
    sums, counts = np.zeros(len(radii)), np.zeros(len(radii))
    render = jax.jit(lambda corner: Placement().render(patch, Pose.upright(corner), size))
    with full_precision():
        for index, name in enumerate(dataset.names):
            frames, key = unit_range(dataset.frames(index)), pose_key(seed, name)
            clean = pipeline(frames, key=key)
            for cell in np.ndindex(by_position.shape):
                middle = (np.array(cell) + 0.5) * size / by_position.shape
                corner = np.clip(middle - np.array(patch.shape[:2]) / 2, 0, np.subtract(size, patch.shape[:2]))
                overlay = render(corner.astype(np.int32))
                free, moved = np.asarray(outside(overlay)), np.asarray(length(pipeline(frames, overlay, key) - clean))
                by_position[cell] += moved[free].mean() / len(dataset)
                distance = cv2.distanceTransform(free.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
                rings = np.searchsorted(radii, distance[free])
                sums += np.bincount(rings, moved[free], len(radii))
                counts += np.bincount(rings, minlength=len(radii))
    return Damage(by_position.tolist(), radii[counts > 0].tolist(), (sums[counts > 0] / counts[counts > 0]).tolist())
