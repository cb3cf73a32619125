"""What an image says about itself. OpenCV cannot read a header without allocating the image, and hides most of it."""

import re
import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

import PIL.Image
import PIL.TiffImagePlugin
from PIL.ExifTags import Base as Tag

from jaxflow.arrays import Size
from jaxflow.errors import InputError

MAX_PIXELS = 2**26
# Images that are not read, by their suffix.
OTHER_SUFFIXES = (
    *(".heic", ".heif", ".hif", ".avif", ".jxl", ".jp2", ".j2k", ".gif", ".tga", ".exr", ".hdr", ".dpx", ".pam"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"),
)
_FORMATS = ("PNG", "JPEG", "PPM", "BMP", "TIFF", "WEBP")
_START = 4096  # bytes that are searched for a PPM's maxval and a PNG's sBIT chunk
_PPM = re.compile(rb"P([2356])(?:(?:\s|#[^\r\n]*[\r\n])+(\d{1,9})){3}")
_SIGNIFICANT_BITS = re.compile(rb"\0\0\0[\1-\4]sBIT([\1-\x10])")
_TIFF_FLOATS = 3


class Header(NamedTuple):
    size: Size
    white: int | None = None  # the stated value of white, unless that is all that the values' type can hold
    significant_bits: int | None = None
    floats: bool = False
    orientation: int = 1  # EXIF's


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        start = file.read(_START)
        try:
            return _tiff_header(file, start) if start[:4] in PIL.TiffImagePlugin.PREFIXES else _header(file, start)
        except PIL.Image.DecompressionBombError as error:
            raise InputError(f"{path} claims more than {MAX_PIXELS} pixels, the limit for an image.") from error
        except (OSError, ValueError, OverflowError, SyntaxError, LookupError, TypeError, struct.error) as error:
            check_format(path)
            raise InputError(
                f"{path} is damaged or cut short, or is no {', '.join(_FORMATS)} image. Replace or remove it."
            ) from error


def check_format(path: Path) -> None:
    if path.suffix.lower() in OTHER_SUFFIXES:
        kind = path.suffix[1:].upper()
        raise InputError(f"{path} is in the {kind} format, which is not read. Convert it to PNG, or move it away.")


def _header(file: BinaryIO, start: bytes) -> Header:
    image = PIL.Image.open(file, formats=_FORMATS)
    image.verify()  # a PNG's checksums, about which libpng would print a line of its own
    white = bits = None
    if ppm := _PPM.match(start):
        scaled = ppm[1] in b"23" and int(ppm[2]) < 256  # OpenCV scales only text of 8 bits
        white = None if scaled or int(ppm[2]) == 2**16 - 1 else int(ppm[2])
    elif image.format == "PNG" and (chunk := _SIGNIFICANT_BITS.search(start.partition(b"IDAT")[0])):
        bits = chunk[1][0]
    return Header((image.height, image.width), white, bits, orientation=_orientation(image.info.get("exif", b"")))


def _orientation(content: bytes) -> int:
    exif = PIL.Image.Exif()
    try:
        exif.load(content)
        return exif.get(Tag.Orientation, 1)
    except (SyntaxError, struct.error):  # the picture is sound without its EXIF
        return 1


def _tiff_header(file: BinaryIO, start: bytes) -> Header:
    """From the tags alone, since Pillow opens no TIFF of float colours. OpenCV turns every TIFF by itself."""
    tags = PIL.TiffImagePlugin.ImageFileDirectory_v2(start[: 16 if start[2] == ord("+") else 8])  # + is BigTIFF
    file.seek(tags.next)
    tags.load(file)
    white = max(tags.get(Tag.MaxSampleValue, [0]))
    depth, size = tags.get(Tag.BitsPerSample, [1])[0], (int(tags[Tag.ImageLength]), int(tags[Tag.ImageWidth]))
    if 8 < depth < 16:  # packed values, which OpenCV scales to 16 bits
        return Header(size, 2**16 - 1)
    stated = depth == 16 and 0 < white < 2**16 - 1
    return Header(size, white if stated else None, floats=_TIFF_FLOATS in tags.get(Tag.SampleFormat, ()))
