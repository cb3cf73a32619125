"""Telling which files of a dataset are worth reading before any work starts. To decode them all takes minutes."""

import os
from collections.abc import Hashable
from pathlib import Path

import h5py

from jaxflow.data.image_headers import read_header

_PNG_HEADER = 26  # bytes, up to the size and the colour type
_JPEG_START = b"\xff\xd8"


def file_signature(path: Path) -> Hashable:
    """What sound files of one format and size share, and a file that is cut short does not."""
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        start, length = file.read(_PNG_HEADER), file.seek(0, os.SEEK_END)
        file.seek(max(length - 2, 0))
        end = file.read()
    if suffix == ".png":
        return start, end
    if start.startswith(_JPEG_START):
        return read_header(path).size, end
    if suffix == ".flo5":
        try:
            with h5py.File(path) as file:  # which compares the length with the header
                return getattr(file.get("flow"), "shape", None)
        except OSError:
            return path
    return length  # the other formats that datasets use are not compressed
