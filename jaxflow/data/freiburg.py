"""The rendered datasets of the University of Freiburg: FlyingChairs, FlyingThings3D and Driving."""

import itertools
from pathlib import Path

from jaxflow.data.dataset import Dataset, Files, from_files
from jaxflow.data.folders import listing, numbered_runs, require
from jaxflow.errors import InputError

DRIVING_SCENES = "*mm_focallength/scene_*/*"
DRIVING_SAMPLE = "15mm_focallength/scene_forwards/fast"  # the paper's

_CHAIRS_LIST = "FlyingChairs_train_val.txt"
_CHAIRS_MARKS = {"train": "1", "val": "2"}


def scene_flow(root: Path, frame_count: int, bits: int | None, *, render_pass: str, scenes: str) -> Dataset:
    """Driving or FlyingThings3D, with both cameras and directions; the paper's sample has the first alone."""
    views = list(itertools.product(("left", "right"), ("Future", "Past")))
    images = root / f"frames_{render_pass}pass"
    examples = []
    for scene in listing(images, scenes):
        for camera, direction in views[:1] if scenes == DRIVING_SAMPLE else views:
            name = f"{scene.relative_to(images).as_posix()}/into_{direction.lower()}/{camera}"
            paths = listing(scene / camera, f"{'[0-9]' * 4}.png")
            for number, frames in numbered_runs(paths, frame_count, backwards=direction == "Past"):
                flow = root / "optical_flow" / name / f"OpticalFlowInto{direction}_{number}_{camera[0].upper()}.pfm"
                examples.append(Files(f"{name}/{number}", frames, flow))
    return from_files(require(examples, root, f"DIR/{images.name}/{scenes}/left/NNNN.png"), bits=bits)


def chairs(root: Path, frame_count: int, bits: int | None, *, part: str = "all") -> Dataset:
    if frame_count != 2:
        raise InputError(f"FlyingChairs has pairs, but the network needs {frame_count} frames. Choose other data.")
    data = root / "data"
    numbers = list(dict.fromkeys(path.name[:5] for path in listing(data, f"{'[0-9]' * 5}_img[12].ppm")))
    if numbers and part != "all":
        if not (root / _CHAIRS_LIST).exists():
            raise InputError(f"{root / _CHAIRS_LIST} is missing. It is a download of its own, beside the dataset's.")
        marks = (root / _CHAIRS_LIST).read_text("utf-8-sig", errors="replace").split()
        if set(marks) - set(_CHAIRS_MARKS.values()) or len(marks) < int(numbers[-1]):
            raise InputError(f"{root / _CHAIRS_LIST} must have a line of 1 or 2 for each sample. Download it again.")
        numbers = [number for number in numbers if marks[int(number) - 1] == _CHAIRS_MARKS[part]]
    examples = [Files(n, [data / f"{n}_img1.ppm", data / f"{n}_img2.ppm"], data / f"{n}_flow.flo") for n in numbers]
    return from_files(require(examples, root, "DIR/data/NNNNN_img1.ppm, NNNNN_img2.ppm, NNNNN_flow.flo"), bits=bits)
