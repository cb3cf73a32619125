"""Flow files: Middlebury's .flo and KITTI's 16-bit PNG."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxflow.data.images import decode
from jaxflow.errors import InputError, check_choice
from jaxflow.files import replacing

FLOW_SUFFIXES = (".flo", ".png")
_FLO_MAGIC = b"PIEH"
_FLO_UNKNOWN = 1e9  # writers mark unknown flow with various values above this
_KITTI_ZERO, _KITTI_STEPS = 2**15, 64  # steps per pixel


class GroundTruth(NamedTuple):
    flow: Float[Array | np.ndarray, "h w 2"]  # 0 where it is not valid, so that no marker enters a sum
    valid: Bool[Array | np.ndarray, "h w"]


def read_flow(path: Path) -> GroundTruth:
    check_choice("flow format", path.suffix.lower(), FLOW_SUFFIXES)
    flow, valid = _read_flo(path) if path.suffix.lower() == ".flo" else _read_kitti(path)
    return GroundTruth(np.where(valid[..., None], flow, np.float32(0)), valid)


def write_flow(path: Path, flow: Float[Array | np.ndarray, "h w 2"]) -> None:
    check_choice("flow format", path.suffix.lower(), FLOW_SUFFIXES)
    values = np.asarray(flow, "<f4")
    content = _encode_flo(values) if path.suffix.lower() == ".flo" else _encode_kitti(path, values)
    with replacing(path) as draft:
        draft.write_bytes(content)


def _read_flo(path: Path) -> tuple[np.ndarray, np.ndarray]:
    # Not cv2.readOpticalFlow, which allocates whatever the header claims and gives no reason when it fails.
    content = path.read_bytes()
    w, h = (int.from_bytes(content[start : start + 4], "little") for start in (4, 8))
    if not content.startswith(_FLO_MAGIC) or len(content) != 12 + 8 * h * w:
        raise InputError(f"{path} is not a whole .flo file: its header and its length disagree. Replace it.")
    flow = np.frombuffer(content, "<f4", offset=12).reshape(h, w, 2)
    return flow, (np.abs(flow) <= _FLO_UNKNOWN).all(-1)


def _encode_flo(flow: np.ndarray) -> bytes:
    return _FLO_MAGIC + np.array(flow.shape[1::-1], "<i4").tobytes() + flow.tobytes()


def _read_kitti(path: Path) -> tuple[np.ndarray, np.ndarray]:
    pixels = decode(path, cv2.IMREAD_UNCHANGED)  # valid, v, u
    if pixels.dtype != np.uint16 or pixels.shape[2:] != (3,):
        raise InputError(f"{path} is not KITTI flow, which has three 16-bit channels. Use the original file.")
    return (pixels[..., :0:-1].astype(np.float32) - _KITTI_ZERO) / _KITTI_STEPS, pixels[..., 0] > 0


def _encode_kitti(path: Path, flow: np.ndarray) -> bytes:
    steps = np.round(flow * _KITTI_STEPS) + _KITTI_ZERO
    if not ((steps >= 0) & (steps < 2**16)).all():
        raise InputError(f"{path} cannot hold {np.abs(flow).max():.0f} px: KITTI's PNG ends at ±512. Write .flo.")
    pixels = np.dstack([np.ones(flow.shape[:2]), steps[..., ::-1]]).astype(np.uint16)
    return cv2.imencode(".png", pixels)[1].tobytes()
