"""Two common defenses, as worked examples: one in OpenCV and one in JAX."""

import cv2
import jax.numpy as jnp
import numpy as np

from jaxflow.arrays import Image
from jaxflow.defenses.wrapping import on_host
from jaxflow.errors import InputError


def jpeg(image: Image, *, jpeg_quality: int = 50) -> Image:  # The quality, from 1 to 100.
    """Compress and decompress. The gradient passes straight through."""
    if not 1 <= jpeg_quality <= 100:
        raise InputError(f"jpeg_quality is {jpeg_quality}, but must be from 1 to 100.")

    def round_trip(image: np.ndarray) -> np.ndarray:
        pixels = np.round(255 * np.clip(image[..., ::-1], 0, 1)).astype(np.uint8)
        _, encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, jpeg_quality])
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB), np.float32) / 255

    return on_host(round_trip)(image)


def median(image: Image, *, median_size: int = 3) -> Image:  # Side of the window: 1, 3, 5 or 7.
    """Each channel's median in a square window. The gradient is the true one: it goes to the pixel that is taken."""
    if median_size not in (1, 3, 5, 7):
        raise InputError(f"median_size is {median_size}, but must be 1, 3, 5 or 7.")
    h, w, _ = image.shape
    padded = jnp.pad(image, [(median_size // 2,) * 2] * 2 + [(0, 0)], mode="edge")
    window = [padded[i : i + h, j : j + w] for i in range(median_size) for j in range(median_size)]
    # By counting, which fuses into one pass, where a sort would be many times slower. Ties go by place.
    result = jnp.zeros_like(image)
    for place, value in enumerate(window):
        below = sum(
            (other <= value if at < place else other < value).astype(jnp.int8) for at, other in enumerate(window)
        )
        result = jnp.where(below == len(window) // 2, value, result)
    return result
