"""Patches in files. A PNG of jaxflow's says how its patch was posed in training."""

import contextlib
import json
from pathlib import Path

import numpy as np
import PIL.Image
from jaxtyping import Array, Float
from PIL.PngImagePlugin import PngInfo

from jaxflow.arrays import Patch
from jaxflow.data.array_files import channels_last, holds_array, read_array
from jaxflow.data.images import fills_16_bits, read_pixels, write_image
from jaxflow.errors import InputError
from jaxflow.threats.patterns import BilinearPatch, disc_patch, with_pose

_POSE = "jaxflow pose"  # the key of a text chunk
# How far training may leave [0, 1]; values beyond that are on another scale. The code of Ranjan et al., whose files
# have no suffix, takes two steps of up to 2 after it last clips.
_OVERSHOOT, _RANJAN_OVERSHOOT = 0.5, 4.0


def save_patch(path: str | Path, patch: Float[Array | np.ndarray, "rows columns channels"]) -> None:
    """Write a PNG, with its alpha. The colour under alpha 0 is kept, since a turned patch blends it into its rim."""
    text = PngInfo()
    text.add_text(_POSE, "bilinear" if isinstance(patch, BilinearPatch) else "coarse")
    write_image(Path(path), patch, pnginfo=text)


def load_patch(path: str | Path, protocol: str = "wacv") -> Patch:
    """Read an image or an array. One without alpha gets the protocol's disc, and one from elsewhere its pose."""
    path, pose = Path(path), None
    if path.suffix.lower() == ".npy" or holds_array(path):
        values = _read_array(path)
    else:
        values = _read_picture(path)
        with contextlib.suppress(PIL.UnidentifiedImageError), PIL.Image.open(path) as picture:  # as for a float TIFF
            pose = picture.info.get(_POSE) or _pose_in_format1(path.absolute())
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
    pixels, white = read_pixels(path, alpha=True)
    if white is None and pixels[..., :3].any() and not fills_16_bits(pixels):
        raise InputError(f"The patch {path} has 16 bits, but its values end at {pixels.max()}. Save it with 8 bits.")
    return pixels / (white or np.iinfo(pixels.dtype).max)


def _read_array(path: Path) -> np.ndarray:
    values = channels_last(path, read_array(path, "patch"), (3, 4))
    if values.dtype.kind == "u":
        return values / np.iinfo(values.dtype).max
    values = values.astype(np.float64)
    # The papers' code saves the values that it trained, and clips them only when it applies the patch.
    overshoot = _OVERSHOOT if path.suffix else _RANJAN_OVERSHOOT
    return values.clip(0, 1) if (np.abs(values - 0.5) <= 0.5 + overshoot).all() else values
