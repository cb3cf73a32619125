"""Reading, resizing and writing images."""

import contextlib
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import PIL.Image
from jaxtyping import Array, Float, UInt8

from jaxflow.arrays import Size
from jaxflow.errors import InputError
from jaxflow.files import replacing

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".ppm", ".pgm", ".bmp", ".tif", ".tiff", ".webp")
MAX_PIXELS = 2**26
_FORMATS = ("PNG", "JPEG", "PPM", "BMP", "TIFF", "WEBP")


def check_size(what: object, size: Size) -> None:
    if min(size) < 1 or size[0] * size[1] > MAX_PIXELS:
        raise InputError(f"{what} is {size[0]}×{size[1]}, but an image must have 1 to {MAX_PIXELS} pixels.")


def claimed_size(path: Path) -> Size:
    """By Pillow, since OpenCV cannot read a header without allocating the image."""
    with path.open("rb") as file:
        try:
            header = PIL.Image.open(file, formats=_FORMATS)
            header.verify()  # a PNG's checksums, about which libpng would print a line of its own
        except PIL.Image.DecompressionBombError as error:
            raise InputError(f"{path} claims more than {MAX_PIXELS} pixels, the limit for an image.") from error
        except (OSError, ValueError, OverflowError, SyntaxError, IndexError) as error:
            raise InputError(
                f"{path} is damaged or cut short, or is no {', '.join(_FORMATS)} image. Replace or remove it."
            ) from error
    return header.height, header.width


def decode(path: Path, flags: int) -> np.ndarray:
    """OpenCV's decoding, which alone keeps 16-bit colour."""
    check_size(path, claimed_size(path))
    pixels = None
    with contextlib.suppress(cv2.error):  # most failures return None, and some raise
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    if pixels is None:
        raise InputError(f"{path} is damaged or cut short. Replace or remove it.")
    return pixels


def read_image(path: str | Path) -> UInt8[np.ndarray, "h w 3"]:
    """Any common image as 8-bit RGB."""
    return decode(Path(path), cv2.IMREAD_COLOR_RGB)


def resize_image(image: UInt8[np.ndarray, "h w 3"], size: Size) -> UInt8[np.ndarray, "rows columns 3"]:
    """Pillow's bilinear filter, which both papers use and which, unlike OpenCV's, does not alias."""
    if image.shape[:2] == size:
        return image
    return np.asarray(PIL.Image.fromarray(image).resize(size[::-1], PIL.Image.Resampling.BILINEAR))


def to_bytes(image: Float[Array | np.ndarray, "h w channels"]) -> UInt8[np.ndarray, "h w channels"]:
    return np.round(255 * np.clip(np.nan_to_num(np.asarray(image)), 0, 1)).astype(np.uint8)


def write_image(path: Path, image: Float[Array | np.ndarray, "h w channels"], **options: Any) -> None:
    """Write RGB or RGBA in [0, 1] with 8 bits. The options are Pillow's."""
    with replacing(path) as draft:
        PIL.Image.fromarray(to_bytes(image)).save(draft, compress_level=3, **options)
