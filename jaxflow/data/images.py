"""Reading, resizing and writing images."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import PIL.Image
from jaxtyping import Array, Float, UInt8

from jaxflow.arrays import Size
from jaxflow.data.image_headers import MAX_PIXELS, Header, read_header
from jaxflow.errors import InputError
from jaxflow.files import replacing

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".ppm", ".pgm", ".pbm", ".pnm"),
    *(".bmp", ".dib", ".tif", ".tiff", ".webp"),
)
_FULL_RANGE = 2**16 - 1
_DEEPEST_SENSOR = 14  # bits; a 16-bit file with no brighter value may hold a sensor's values as they came


def check_size(what: object, size: Size) -> None:
    if min(size) < 1 or size[0] * size[1] > MAX_PIXELS:
        raise InputError(f"{what} is {size[0]}×{size[1]}, but an image must have 1 to {MAX_PIXELS} pixels.")


def decode(path: Path, flags: int) -> np.ndarray:
    """OpenCV's decoding, which alone keeps 16-bit colour."""
    return _decode(path, read_header(path), flags)


def _decode(path: Path, header: Header, flags: int) -> np.ndarray:
    check_size(path, header.size)
    pixels = None
    with contextlib.suppress(cv2.error):  # most failures return None, and some raise
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    if pixels is None:
        raise InputError(f"{path} is damaged or cut short. Replace or remove it.")
    return pixels


def read_image(path: str | Path, bits: int | None = None) -> UInt8[np.ndarray, "h w 3"]:
    """Any common image as upright 8-bit RGB. `bits` is the depth of 16-bit or float values that state no range."""
    return read_frame(Path(path), bits, lambda: False)


def read_frame(path: Path, bits: int | None, others_fill_16_bits: Callable[[], bool]) -> UInt8[np.ndarray, "h w 3"]:
    """As `read_image`, but a dark 16-bit frame has the full range if other frames of its dataset show that they do."""
    pixels, white = read_pixels(path)
    if bits and (white is None or pixels.dtype.kind == "f"):
        white = 2**bits - 1
    elif white is None:
        if not fills_16_bits(pixels) and not others_fill_16_bits():
            raise InputError(
                f"{path} has 16 bits, but its values end at {pixels.max()} and it does not state their range.\n"
                "Give the bits in use after the data's path, as in frames:DIR,bits=12, or bits=16 if it is just dark."
            )
        white = _FULL_RANGE
    if pixels.dtype == np.uint8 and white == 255:
        return pixels
    if not 0 <= pixels.min() <= pixels.max() <= white:
        kind = "a float TIFF" if pixels.dtype.kind == "f" else "an image"
        raise InputError(
            f"{path} is {kind} with values from {pixels.min():g} to {pixels.max():g}, outside 0 to {white:g}.\n"
            "Scale it, or give the bits in use after the data's path, as in frames:DIR,bits=12."
        )
    if pixels.dtype.kind == "f" or white < 255:
        return to_bytes(pixels / np.float32(white))
    return np.minimum(pixels.astype(np.uint32) * 256 // white, 255).astype(np.uint8)  # the highest 8 bits


def read_pixels(path: Path, *, alpha: bool = False) -> tuple[np.ndarray, float | None]:
    """Upright RGB values as they are stored, and the value of white, or None for 16 bits that do not state it."""
    header = read_header(path)
    if alpha or header.floats:  # OpenCV can neither turn these nor convert their channels
        stored = np.atleast_3d(_decode(path, header, cv2.IMREAD_UNCHANGED))
        channels = {1: [0, 0, 0], 2: [0, 0, 0, 1], 3: [2, 1, 0], 4: [2, 1, 0, 3]}[stored.shape[-1]]
        pixels = _upright(stored[..., channels if alpha else channels[:3]], header.orientation)
    else:
        pixels = _decode(path, header, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
        if pixels.dtype not in (np.uint8, np.uint16):
            raise InputError(f"{path} holds {pixels.dtype} values. Convert it to a PNG of 8 or 16 bits.")
        pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    if pixels.dtype.kind == "f":
        return pixels, 1.0
    if pixels.dtype == np.uint8:
        return pixels, header.white or 255
    if header.significant_bits:  # PNG asks that the values be scaled to 16 bits, but not every camera does so
        unscaled = pixels.max() < 2**header.significant_bits
        return pixels, 2**header.significant_bits - 1 if unscaled else _FULL_RANGE
    return pixels, header.white


def fills_16_bits(pixels: np.ndarray) -> bool:
    """Whether the values are too high for a sensor's, or are 8 bits that were scaled up."""
    return bool(pixels.max() >= 2**_DEEPEST_SENSOR or (pixels.max() > 257 and not (pixels % 257).any()))


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Undo one of EXIF's eight orientations."""
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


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
