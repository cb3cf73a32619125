"""KITTI 2015, KITTI 2012 and KITTI Raw."""

from pathlib import Path

import numpy as np

from jaxflow.data.dataset import Dataset, Files, from_files
from jaxflow.data.folders import images_in, listing, neighbours, require
from jaxflow.errors import InputError

RAW_SIZE = (384, 1280)  # what both papers stretch KITTI Raw to
_MIN_TRAVEL = 2.0  # the norm of the velocities summed since the last kept frame
_MIN_SEQUENCE = 3  # frames
_RAW_LAYOUT = (
    "DIR/<date>/<date>_drive_NNNN_sync/image_02/data/NNNNNNNNNN.png as downloaded, or "
    "DIR/<date>_drive_NNNN_sync_02/NNNNNNNNNN.jpg as prepared"
)


def kitti_flow(
    root: Path, frame_count: int, bits: int | None, *, cameras: tuple[str, ...], split: str = "training"
) -> Dataset:
    """A flow benchmark. Each scene comes from the first of the camera folders that has it.

    Frames 10 and 11 are the labelled pair. Frame 09 comes with the multi-view extension.
    """
    folders: dict[str, Path] = {}
    for camera in cameras:
        for path in listing(root / split / camera, "*_1[01].png"):
            folders.setdefault(path.stem.rpartition("_")[0], path.parent)
    examples = [
        Files(
            scene,
            [folder / f"{scene}_{number:02}.png" for number in range(12 - frame_count, 12)],
            root / split / "flow_occ" / f"{scene}_10.png" if split == "training" else None,
        )
        for scene, folder in sorted(folders.items())
    ]
    return from_files(require(examples, root, f"DIR/{split}/{cameras[0]}/NNNNNN_10.png, NNNNNN_11.png"), bits=bits)


def kitti_raw(root: Path, frame_count: int, bits: int | None) -> Dataset:
    """Each colour camera of each drive is a sequence, whether as downloaded or as the paper prepares it."""
    examples = []
    for drive in listing(root, "*/*_drive_*_sync"):
        static = _static_frames(drive)
        for camera in ("02", "03"):
            frames = _with_gaps(images_in(drive / f"image_{camera}" / "data"))
            moving = [path for path in frames if path.stem not in static]
            if len(moving) >= _MIN_SEQUENCE:
                examples += neighbours(moving, frame_count, f"{drive.name}_{camera}/")
    for sequence in listing(root, "*_drive_*_sync_0[23]"):
        examples += neighbours(images_in(sequence), frame_count, f"{sequence.name}/")
    return from_files(require(examples, root, _RAW_LAYOUT), RAW_SIZE, bits=bits)


def _with_gaps(frames: list[Path]) -> list[Path]:
    """The whole numbered range, so that a missing frame is reported and not stepped over."""
    numbered = {int(path.stem): path for path in frames if path.stem.isdecimal() and len(path.stem) == 10}
    numbers = range(min(numbered, default=0), max(numbered, default=-1) + 1)
    return [numbered.get(number) or frames[0].with_stem(f"{number:010}") for number in numbers]


def _static_frames(drive: Path) -> set[str]:
    """The frames that the paper drops because the car has hardly moved. Without `oxts` there are none."""
    static, travel = set(), np.zeros(3)
    for path in listing(drive / "oxts" / "data", "*.txt"):
        try:
            forward, left, up = map(float, path.read_text("utf-8-sig").split()[8:11])
        except ValueError as error:
            raise InputError(f"{path} does not hold KITTI's 30 oxts numbers. Download it again.") from error
        travel += (forward, left, up)
        if np.linalg.norm(travel) > _MIN_TRAVEL:
            travel[:] = 0
        else:
            static.add(path.stem)
    return static
