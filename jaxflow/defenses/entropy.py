"""Jedi (Tarchoun et al., CVPR 2023) without its autoencoder: inpaint the regions of high grey-level entropy."""

import functools
import math
from typing import NamedTuple

import cv2
import jax
import numpy as np
from jaxtyping import Float, UInt8

from jaxflow import defaults
from jaxflow.arrays import Image, Mask, size_of
from jaxflow.defenses import bpda
from jaxflow.defenses.telea import telea
from jaxflow.ops.host import call_on_host

_SMALLEST_REGION = 0.005  # of the frame


class _Scale(NamedTuple):
    """A size of window, and the entropy in bits that the authors measured in such windows."""

    factor: float  # on the smallest window's side
    patch_mean: float
    patch_deviation: float
    clean_mean: float
    clean_deviation: float

    def threshold(self, frame_mean: float) -> float:
        """It rises with the frame's own mean entropy."""
        gap = 2 * (self.patch_mean - self.clean_mean) / self.patch_mean
        busyness = (frame_mean - self.clean_mean) / self.clean_deviation
        return self.patch_mean + self.patch_deviation * (1.5 - gap + busyness)


_SCALES = (_Scale(1, 5.32, 0.32, 2.75, 1.16), _Scale(1.5, 6.06, 0.34, 3.19, 1.13), _Scale(2, 6.47, 0.35, 3.47, 1.07))


@jax.jit
def jedi(image: Image) -> Image:
    """Inpaint `jedi_mask`, by Telea's method in the place of the authors' coherence transport."""
    return bpda.inpaint(functools.partial(telea, radius=defaults.TELEA_RADIUS), image, jedi_mask(image))


def jedi_mask(image: Image) -> Mask:
    """The pixels that Jedi replaces."""
    return call_on_host(_mask, jax.ShapeDtypeStruct(size_of(image), bool), jax.lax.stop_gradient(image))


def _mask(image: np.ndarray) -> np.ndarray:
    grey = cv2.cvtColor(np.round(255 * image.clip(0, 1)).astype(np.uint8), cv2.COLOR_RGB2GRAY)
    smallest, flagged = max(_even(max(grey.shape) / 100), 8), np.zeros(grey.shape, np.uint8)
    for scale in _SCALES:
        side = _even(scale.factor * smallest)
        entropies = _window_entropies(grey, side)
        rows, columns = (_window_of_each_pixel(*axis, side) for axis in zip(grey.shape, entropies.shape, strict=True))
        flagged |= (entropies > scale.threshold(entropies.mean()))[np.ix_(rows, columns)]
    _, labels, regions, _ = cv2.connectedComponentsWithStats(flagged)
    return (flagged > 0) & (regions[:, cv2.CC_STAT_AREA].take(labels.astype(int)) >= _SMALLEST_REGION * grey.size)


def _window_entropies(grey: UInt8[np.ndarray, "h w"], side: int) -> Float[np.ndarray, "rows columns"]:
    """At a stride of half a side. As in the authors' code, a window is one pixel larger than its side."""
    padded, stride = np.pad(grey, side // 2, "symmetric"), side // 2
    windows = np.lib.stride_tricks.sliding_window_view(padded, (side + 1, side + 1))[::stride, ::stride]
    levels = windows.reshape(-1, (side + 1) ** 2)
    counts = np.bincount((levels + 256 * np.arange(len(levels))[:, None]).ravel(), minlength=256 * len(levels))
    shares = np.arange(levels.shape[1] + 1) / levels.shape[1]
    bits = -shares * np.log2(np.maximum(shares, 1e-12))
    return bits[counts].reshape(*windows.shape[:2], 256).sum(-1)


def _window_of_each_pixel(length: int, windows: int, side: int) -> np.ndarray:
    """Along one axis. The authors' code paints the windows in order onto one map, and cuts out the middle of it."""
    stride = side // 2
    painted = (windows - 1) * stride + side + 1
    first = (painted - length + 1) // 2 - 1
    return np.minimum((first + np.arange(length)) // stride, windows - 1)


def _even(number: float) -> int:
    return 2 * math.ceil(number / 2)
