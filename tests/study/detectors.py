"""Four unlike detectors in NumPy, each of which paints over what it flags; and each one's score written again in JAX.

The attack on a defense's outputs was developed against `rough` and `bright` only.
Each limit flags at most two pixels in a hundred of clean procedural scenes.
"""

import cv2
import jax
import jax.numpy as jnp
import numpy as np

LIMITS = {"rough": 0.05, "bright": 0.8, "colourful": 0.28, "disordered": 2.15}
BINS = 16


def roughness(image, mean):
    return mean(abs(image - mean(image, 3)).mean(-1, keepdims=True), 9)


def brightness(image, mean):
    return image.mean(-1, keepdims=True)


def saturation(image, mean):
    return mean(image.max(-1, keepdims=True) - image.min(-1, keepdims=True), 5)


def entropy(image, mean):
    """Of the grey levels around each pixel. For the gradient's sake, JAX shares each pixel between two bins."""
    numpy = np if isinstance(image, np.ndarray) else jnp
    distance = abs((BINS - 1) * image.mean(-1, keepdims=True) - numpy.arange(BINS, dtype=np.float32)[None, None])
    shares = mean((distance < 0.5).astype(np.float32) if numpy is np else jnp.maximum(1 - distance, 0), 9)
    return -(shares * numpy.log(shares + 1e-3)).sum(-1, keepdims=True)


SCORES = {"rough": roughness, "bright": brightness, "colourful": saturation, "disordered": entropy}


def numpy_mean(values, side):
    return cv2.blur(values, (side, side), borderType=cv2.BORDER_REPLICATE).reshape(values.shape)


def jax_mean(values, side):
    values = jnp.pad(values, [(side // 2, side // 2)] * 2 + [(0, 0)], mode="edge")
    for window in ((side, 1, 1), (1, side, 1)):
        values = jax.lax.reduce_window(values, 0.0, jax.lax.add, window, (1, 1, 1), "VALID") / side
    return values


def detector(name, with_scores=False):
    def defense(image):
        image = np.asarray(image)
        flagged = (SCORES[name](image, numpy_mean) > LIMITS[name]).astype(np.uint8)
        return np.where(cv2.dilate(flagged, np.ones((7, 7)))[..., None], numpy_mean(image, 31), image)

    defense.__name__ = name
    if with_scores:
        defense.scores = lambda image: SCORES[name](image, jax_mean)[..., 0] / LIMITS[name]
    return defense
