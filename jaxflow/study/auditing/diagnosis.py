"""Why a defense fails: what it alters, and where a patch does its damage."""

import dataclasses

import cv2
import jax.numpy as jnp
import numpy as np

from jaxflow.arrays import Patch, size_of
from jaxflow.data.dataset import Dataset, unit_range
from jaxflow.defenses import Pipeline
from jaxflow.descriptions import Placement
from jaxflow.evaluation.metrics import length
from jaxflow.evaluation.results import Damage, Detection
from jaxflow.evaluation.scoring import full_precision, pose_key
from jaxflow.threats import PatchThreat, Perturbation

_MAP_CELLS = 16
_NEAREST = 4  # pixels; the rings around a patch double in radius from here


def detection(pipeline: Pipeline, threat: Perturbation, dataset: Dataset, seed: int) -> Detection:
    counts = np.zeros(5)
    for index, name in enumerate(dataset.names):
        frames, key = unit_range(dataset.frames(index)), pose_key(seed, name)
        pasted, visible = threat.apply(frames, key)
        clean, attacked = (np.asarray(pipeline.altered(shown, key, frames)) for shown in (frames, pasted))
        covered = ~np.asarray(visible)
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
    colours, alpha = jnp.split(jnp.asarray(patch), [3], -1)
    with full_precision():
        for index, name in enumerate(dataset.names):
            frames, key = unit_range(dataset.frames(index)), pose_key(seed, name)
            clean = pipeline(frames, key, frames)
            for cell in np.ndindex(by_position.shape):
                middle = (np.array(cell) + 0.5) * size / by_position.shape
                corner = np.clip(middle - np.array(patch.shape[:2]) / 2, 0, np.subtract(size, patch.shape[:2]))
                threat = PatchThreat(alpha, Placement((0, 0)), corner=jnp.asarray(corner, int))
                attacked, visible = threat.apply(colours, frames, key)
                free, moved = np.asarray(visible), np.asarray(length(pipeline(attacked, key, frames) - clean))
                by_position[cell] += moved[free].mean() / len(dataset)
                distance = cv2.distanceTransform(free.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
                rings = np.searchsorted(radii, distance[free])
                sums += np.bincount(rings, moved[free], len(radii))
                counts += np.bincount(rings, minlength=len(radii))
    return Damage(by_position.tolist(), radii[counts > 0].tolist(), (sums[counts > 0] / counts[counts > 0]).tolist())
