"""Flow files: Middlebury's .flo, KITTI's 16-bit PNG, Freiburg's PFM, Spring's .flo5 and NumPy's arrays."""

import re
from pathlib import Path
from typing import NamedTuple

import cv2
import h5py
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxflow.arrays import Size, size_of
from jaxflow.data.array_files import channels_last, read_array
from jaxflow.data.images import check_size, decode
from jaxflow.errors import InputError, check_choice
from jaxflow.files import replacing

WRITTEN_SUFFIXES = (".flo", ".png")
_FLO_MAGIC = b"PIEH"
_PFM_HEADER = re.compile(rb"PF\s+(\d{1,9})\s+(\d{1,9})\s+([-+]?)[\d.eE+-]+[ \r]*\n")
_UNKNOWN = 1e9  # writers mark unknown flow with NaN, or with various values above this
_KITTI_ZERO, _KITTI_STEPS = 2**15, 64  # steps per pixel


class GroundTruth(NamedTuple):
    flow: Float[Array | np.ndarray, "h w 2"]  # 0 where it is not valid, so that no marker enters a sum
    valid: Bool[Array | np.ndarray, "h w"]

    def at_size(self, size: Size) -> "GroundTruth":
        """For frames that were stretched. It takes the nearest pixel, since a blend would mix in the unknown ones."""
        own = size_of(self.flow)
        if own == size:
            return self
        nearest = np.ix_(*((2 * np.arange(new) + 1) * old // (2 * new) for new, old in zip(size, own, strict=True)))
        stretch = np.array([[[size[1] / own[1], size[0] / own[0]]]], np.float32)
        return GroundTruth(self.flow[nearest] * stretch, self.valid[nearest])


def read_flow(path: str | Path) -> GroundTruth:
    path = Path(path)
    readers = {".flo": _read_flo, ".png": _read_kitti, ".pfm": _read_pfm, ".flo5": _read_flo5}
    readers |= dict.fromkeys((".npy", ".npz"), _read_numpy)
    check_choice("flow format", path.suffix.lower(), readers)
    flow = readers[path.suffix.lower()](path)
    known = np.abs(flow) <= _UNKNOWN
    valid = known[..., 0] & known[..., 1]
    return GroundTruth(np.where(valid[..., None], flow, np.float32(0)), valid)


def write_flow(path: str | Path, flow: Float[Array | np.ndarray, "h w 2"]) -> None:
    path = Path(path)
    check_choice("flow format", path.suffix.lower(), WRITTEN_SUFFIXES)
    values = np.asarray(flow, "<f4")
    content = _encode_flo(values) if path.suffix.lower() == ".flo" else _encode_kitti(path, values)
    with replacing(path) as draft:
        draft.write_bytes(content)


def _read_flo(path: Path) -> np.ndarray:
    # Not cv2.readOpticalFlow, which allocates whatever the header claims and gives no reason when it fails.
    content = path.read_bytes()
    w, h = (int.from_bytes(content[start : start + 4], "little") for start in (4, 8))
    if not content.startswith(_FLO_MAGIC) or len(content) != 12 + 8 * h * w:
        raise InputError(f"{path} is not a whole .flo file: its header and its length disagree. Replace it.")
    check_size(path, (h, w))
    return np.frombuffer(content, "<f4", offset=12).reshape(h, w, 2)


def _read_pfm(path: Path) -> np.ndarray:
    # Not cv2.imread, which divides by the header's scale; for flow only its sign counts, as the byte order.
    content = path.read_bytes()
    header = _PFM_HEADER.match(content)
    if not header or len(content) != header.end() + 12 * int(header[1]) * int(header[2]):
        raise InputError(f"{path} is not a whole PFM file of three channels, as flow has. Replace it.")
    h, w = int(header[2]), int(header[1])
    check_size(path, (h, w))
    bottom_up = np.frombuffer(content, "<f4" if header[3] == b"-" else ">f4", offset=header.end()).reshape(h, w, 3)
    return bottom_up[::-1, :, :2].astype(np.float32)


def _read_flo5(path: Path) -> np.ndarray:
    try:
        with h5py.File(path) as file:
            flow = file.get("flow")
            if not isinstance(flow, h5py.Dataset) or flow.ndim != 3 or flow.shape[2] != 2 or flow.dtype.kind != "f":
                raise InputError(f"{path} has no dataset 'flow' of H×W×2 floats. Use Spring's original file.")
            check_size(path, flow.shape[:2])
            return flow[()].astype(np.float32, copy=False)
    except OSError as error:
        raise InputError(f"{path} is missing, or is not a whole .flo5 file. Replace it.") from error


def _read_numpy(path: Path) -> np.ndarray:
    flow = channels_last(path, read_array(path, "flow"), (2,))
    if flow.dtype.kind not in "fi":
        raise InputError(f"{path} holds {flow.dtype} values, which have no sign. Save the flow as floats, in pixels.")
    return flow.astype(np.float32)


def _encode_flo(flow: np.ndarray) -> bytes:
    return _FLO_MAGIC + np.array(flow.shape[1::-1], "<i4").tobytes() + flow.tobytes()


def _read_kitti(path: Path) -> np.ndarray:
    pixels = decode(path, cv2.IMREAD_UNCHANGED)  # valid, v, u
    if pixels.dtype != np.uint16 or pixels.shape[2:] != (3,):
        raise InputError(f"{path} is not KITTI flow, which has three 16-bit channels. Use the original file.")
    if pixels[..., 0].max() > 1:
        cause = "Its channels are reversed" if pixels[..., 2].max() <= 1 else "It is some other image"
        raise InputError(
            f"{path} is not KITTI flow, whose third channel holds 0 or 1.\n"
            f"{cause}: write u, v and valid as R, G and B, which for OpenCV is valid, v, u."
        )
    flow = (pixels[..., :0:-1].astype(np.float32) - _KITTI_ZERO) / _KITTI_STEPS
    return np.where(pixels[..., :1] > 0, flow, np.float32(np.nan))


def _encode_kitti(path: Path, flow: np.ndarray) -> bytes:
    steps = np.round(flow * _KITTI_STEPS) + _KITTI_ZERO
    if not ((steps >= 0) & (steps < 2**16)).all():
        raise InputError(f"{path} cannot hold {np.abs(flow).max():.0f} px: KITTI's PNG ends at ±512. Write .flo.")
    pixels = np.dstack([np.ones(flow.shape[:2]), steps[..., ::-1]]).astype(np.uint16)
    return cv2.imencode(".png", pixels)[1].tobytes()
