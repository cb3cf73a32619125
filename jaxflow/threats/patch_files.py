"""Patches in files. A PNG of jaxflow's says how its patch was posed in training."""

import contextlib
import json
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
from jaxtyping import Array, Float
from PIL.PngImagePlugin import PngInfo

from jaxflow.arrays import Patch
from jaxflow.data.images import check_size, decode, write_image
from jaxflow.errors import InputError, one_line
from jaxflow.threats.patterns import BilinearPatch, disc_patch, with_pose

_POSE = "jaxflow pose"  # the key of a text chunk


def save_patch(path: str | Path, patch: Float[Array | np.ndarray, "rows columns channels"]) -> None:
    """Write a PNG, with its alpha. The colour under alpha 0 is kept, since a turned patch blends it into its rim."""
    text = PngInfo()
    text.add_text(_POSE, "bilinear" if isinstance(patch, BilinearPatch) else "coarse")
    write_image(Path(path), patch, pnginfo=text)


def load_patch(path: str | Path, protocol: str = "wacv") -> Patch:
    """Read an image or a .npy array. One without alpha gets the protocol's disc, and one from elsewhere its pose."""
    path, pose = Path(path), None
    if path.suffix.lower() == ".npy":
        values = _read_array(path)
    else:
        values = _read_picture(path)
        with PIL.Image.open(path) as picture:
            pose = picture.info.get(_POSE) or _pose_in_format1(path.absolute())
    if np.issubdtype(values.dtype, np.unsignedinteger):
        values = values / np.iinfo(values.dtype).max
    patch = as_patch(values, str(path), protocol)
    return with_pose(patch, pose == "coarse" if pose else protocol == "wacv")


def as_patch(values: np.ndarray, name: str, protocol: str) -> Patch:
    """Check RGB or RGBA values in [0, 1], and give the former the protocol's disc."""
    if values.ndim != 3 or values.shape[-1] not in (3, 4) or not ((values >= 0) & (values <= 1)).all():
        raise InputError(f"The patch {name} is not [H, W, 3 or 4], or has values outside [0, 1]. Scale it.")
    if values.shape[-1] == 4 and not values[..., 3].any():
        raise InputError(f"The patch {name} is transparent everywhere. Save it with its alpha, or without any.")
    patch = values.astype(np.float32)
    if patch.shape[-1] == 4:
        return patch
    return with_pose(disc_patch(patch, protocol), coarse=not isinstance(patch, BilinearPatch))


def _pose_in_format1(path: Path) -> str | None:
    """Release 0.1.0 wrote the pose into the records of the work folder, and not into the file."""
    configs = []
    for record in ("attack.json", "run.json", "../results.json"):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            content = json.loads((path.parent / record).read_bytes())
            configs += [content["config"]] if "config" in content and path.name == "patch.png" else []
            for entry in (entry for entry in content["entries"] if entry["file"] == f"patches/{path.name}"):
                generated = entry["patch"] in ("checkerboard", "stripes", "random", "search", "search, aware")
                configs += [entry["setup"]] if generated else [entry["origin"]] * ("steps" in (entry["origin"] or ()))
    return ("coarse" if configs[0].get("coarse_pose") else "bilinear") if configs else None


def _read_picture(path: Path) -> np.ndarray:
    pixels = np.atleast_3d(decode(path, cv2.IMREAD_UNCHANGED))
    return pixels[..., {1: [0, 0, 0], 2: [0, 0, 0, 1], 3: [2, 1, 0], 4: [2, 1, 0, 3]}[pixels.shape[-1]]]


def _read_array(path: Path) -> np.ndarray:
    try:
        values = np.lib.format.open_memmap(path, "r")  # mapped, so a false header allocates nothing
    except Exception as error:  # NumPy parses the header as Python, which can raise any type.
        raise InputError(f"Cannot read the patch {path} as an array of numbers: {one_line(error)}.") from error
    if values.ndim == 4 and len(values) == 1:  # as the PyTorch code of both papers stores it
        values = np.moveaxis(values[0], 0, -1)
    if values.ndim != 3 or values.shape[-1] not in (3, 4) or values.dtype.kind not in "fuib":
        raise InputError(f"The patch {path} must be [H, W, 3 or 4] or [1, 3 or 4, H, W], not {list(values.shape)}.")
    check_size(path, values.shape[:2])
    return np.asarray(values)
