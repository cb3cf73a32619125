"""Changes of tone, of geometry and of encoding."""

import io

import cv2
import numpy as np
from PIL import Image

from jaxflow.arrays import size_of
from jaxflow.data.images import to_bytes
from jaxflow.threats.corruptions.filters import smoothed
from jaxflow.threats.corruptions.wrapping import Draws, Picture


def brightness(image: Picture, severity: int, draws: Draws) -> Picture:
    """Raise the value of HSV, and keep hue and saturation."""
    value = image.max(axis=-1, keepdims=True)
    colour = np.divide(image, value, out=np.ones_like(image), where=value > 0)  # black has no hue, and turns grey
    return colour * np.minimum(value + 0.1 * severity, 1)


def contrast(image: Picture, severity: int, draws: Draws) -> Picture:
    """Pull each channel towards its mean."""
    kept = (0.4, 0.3, 0.2, 0.1, 0.05)[severity - 1]
    return kept * image + (1 - kept) * image.mean(axis=(0, 1), keepdims=True)


def elastic_transform(image: Picture, severity: int, draws: Draws) -> Picture:
    """Warp by a smooth random field."""
    gain = (12.5, 16.25, 21.25, 25, 30)[severity - 1]
    height, width = size_of(image)
    noise = gain * 0.005 * height * draws.shared.uniform(-1, 1, (2, height, width))
    shifts = [smoothed(plane, (0.01 * height, 0.01 * width), 3, cv2.BORDER_REFLECT) for plane in noise]
    x, y = (np.indices((height, width))[::-1] + np.stack(shifts)).astype(np.float32)
    return cv2.remap(image.astype(np.float32), x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def pixelate(image: Picture, severity: int, draws: Draws) -> Picture:
    """Lower the resolution, and show the result as blocks."""
    scale = (0.6, 0.5, 0.4, 0.3, 0.25)[severity - 1]
    height, width = size_of(image)
    small = Image.fromarray(to_bytes(image)).resize((int(scale * width), int(scale * height)), Image.Resampling.BOX)
    return np.asarray(small.resize((width, height), Image.Resampling.NEAREST)) / 255


def jpeg_compression(image: Picture, severity: int, draws: Draws) -> Picture:
    """Encode as a JPEG of low quality."""
    file = io.BytesIO()
    Image.fromarray(to_bytes(image)).save(file, "JPEG", quality=(25, 18, 15, 10, 7)[severity - 1])
    return np.asarray(Image.open(file)) / 255
