"""One image-like array from a file of NumPy's or PyTorch's, in whichever layout it was saved."""

import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxflow.data.image_headers import MAX_PIXELS
from jaxflow.data.images import check_size
from jaxflow.errors import InputError, one_line
from jaxflow.weights.torch_format import read_torch

_NUMPY, _ZIP, _PICKLE = b"\x93NUMPY", b"PK", b"\x80"
_MAX_BYTES = 4 * 8 * MAX_PIXELS  # four channels of float64


def holds_array(path: Path) -> bool:
    """By the content, since the papers' code saves its patches without a suffix."""
    return _start(path).startswith((_NUMPY, _ZIP, _PICKLE))


def read_array(path: Path, name: str) -> np.ndarray:
    """The file's only array, or else the one called `name`."""
    start = _start(path)
    try:
        saved = _load(path, start)
    except Exception as error:  # NumPy parses a header as Python, and a pickle can raise any type too.
        raise InputError(f"Cannot read {path} as an array of numbers: {one_line(error)}. Save it as .npy.") from error
    named = saved if isinstance(saved, Mapping) else {name: saved}
    arrays = {key: value for key, value in named.items() if isinstance(value, np.ndarray) and value.dtype.kind != "O"}
    if name not in arrays and len(arrays) != 1:
        raise InputError(f"{path} holds {len(arrays)} arrays, and none is called {name!r}. Save the {name} alone.")
    values = arrays.get(name, next(iter(arrays.values())))
    if not np.can_cast(values.dtype, np.float64):
        raise InputError(f"{path} holds no real numbers. Save the {name} as floats.")
    return values


def channels_last(path: Path, values: np.ndarray, channels: Collection[int]) -> np.ndarray:
    """[H, W, C] from that or [C, H, W], alone or as a batch of one.

    If both fit, a batch is taken for PyTorch's [1, C, H, W], and a single array for NumPy's [H, W, C].
    """
    batched = values.ndim == 4 and len(values) == 1
    image = values[0] if batched else values
    axes = [axis for axis in ((0, 2) if batched else (2, 0)) if image.ndim == 3 and image.shape[axis] in channels]
    if not axes:
        count = " or ".join(map(str, channels))
        raise InputError(f"{path} must be [H, W, C] or [C, H, W] with {count} channels, not {list(values.shape)}.")
    image = np.moveaxis(image, axes[0], -1)
    check_size(path, image.shape[:2])
    return np.array(image)


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(_NUMPY))


def _load(path: Path, start: bytes) -> Any:
    if start.startswith(_ZIP):
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
        if all(member.filename.endswith(".npy") for member in members):
            if sum(member.file_size for member in members) > _MAX_BYTES:
                raise ValueError(f"it unpacks to more than {_MAX_BYTES} bytes")
            with np.load(path) as arrays:
                return dict(arrays)
    if start.startswith((_ZIP, _PICKLE)):
        return read_torch(path.read_bytes())
    return np.lib.format.open_memmap(path, "r")  # mapped, so a false header allocates nothing
