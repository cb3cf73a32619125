"""Reading, resizing and writing images."""

from pathlib import Path

import cv2
import numpy as np
import PIL.Image
from jaxtyping import Array, Float, UInt8

from jaxflow.arrays import Size
from jaxflow.errors import InputError
from jaxflow.files import replacing

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".ppm", ".pgm", ".bmp", ".tif", ".tiff", ".webp")
MAX_PIXELS = 2**26


def check_size(what: object, size: Size) -> None:
    if min(size) < 1 or size[0] * size[1] > MAX_PIXELS:
        raise InputError(f"{what} is {size[0]}×{size[1]}, but an image must have 1 to {MAX_PIXELS} pixels.")


def decode(path: Path, flags: int) -> np.ndarray:
    """OpenCV's decoding, which alone keeps 16-bit colour. Pillow reads the size first, without allocating."""
    content = np.fromfile(path, np.uint8)
    try:
        with PIL.Image.open(path) as header:
            check_size(path, (header.height, header.width))
    except PIL.Image.DecompressionBombError as error:
        raise InputError(f"{path} claims more than {MAX_PIXELS} pixels, the limit for an image.") from error
    except OSError as error:
        raise InputError(f"{path} is not an image, or is damaged. Replace or remove it.") from error
    pixels = cv2.imdecode(content, flags)
    if pixels is None:
        raise InputError(f"{path} is damaged or cut short. Replace or remove it.")
    return pixels


def read_image(path: Path) -> UInt8[np.ndarray, "h w 3"]:
    """Any common image as 8-bit RGB."""
    return decode(path, cv2.IMREAD_COLOR_RGB)


def resize_image(image: UInt8[np.ndarray, "h w 3"], size: Size) -> UInt8[np.ndarray, "rows columns 3"]:
    """Pillow's bilinear filter, which both papers use and which, unlike OpenCV's, does not alias."""
    if image.shape[:2] == size:
        return image
    return np.asarray(PIL.Image.fromarray(image).resize(size[::-1], PIL.Image.Resampling.BILINEAR))


def to_bytes(image: Float[Array | np.ndarray, "h w channels"]) -> UInt8[np.ndarray, "h w channels"]:
    return np.round(255 * np.clip(np.nan_to_num(np.asarray(image)), 0, 1)).astype(np.uint8)


def write_image(path: Path, image: Float[Array | np.ndarray, "h w channels"]) -> None:
    """Write RGB or RGBA in [0, 1] with 8 bits."""
    with replacing(path) as draft:
        PIL.Image.fromarray(to_bytes(image)).save(draft, compress_level=3)
