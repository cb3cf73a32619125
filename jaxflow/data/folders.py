"""Listing folders of frames, and the user's own as a dataset."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import natsort

from jaxflow.data.dataset import Dataset, Files, from_files
from jaxflow.data.images import IMAGE_SUFFIXES
from jaxflow.errors import InputError


def listing(folder: Path, pattern: str = "*") -> list[Path]:
    """What matches, in natural order and without hidden files."""
    visible = (path for path in folder.glob(pattern) if not path.name.startswith("."))
    return natsort.natsorted(visible, key=str)


def images_in(folder: Path) -> list[Path]:
    return [path for path in listing(folder) if path.suffix.lower() in IMAGE_SUFFIXES]


def neighbours(frames: Sequence[Path], frame_count: int, prefix: str = "") -> list[Files]:
    """Every run of consecutive frames, named after the one where its flow starts."""
    runs = zip(*(itertools.islice(frames, start, None) for start in range(frame_count)), strict=False)
    return [Files(prefix + run[-2].stem, run) for run in runs]


def numbered_runs(
    frames: Sequence[Path], frame_count: int, *, backwards: bool = False
) -> Iterator[tuple[str, list[Path]]]:
    """Every run of frames whose names end in four digits, with the digits of the one where its flow starts.

    Runs follow the numbers, not the listing, so a missing frame is reported and not stepped over.
    """
    numbers = [int(path.stem[-4:]) for path in frames]
    for start in range(min(numbers, default=0), max(numbers, default=0) - frame_count + 2):
        run = [frames[0].with_stem(f"{frames[0].stem[:-4]}{n:04}") for n in range(start, start + frame_count)]
        run = run[::-1] if backwards else run
        yield run[-2].stem[-4:], run


def require(examples: Sequence[Files], root: Path, layout: str) -> Sequence[Files]:
    if not examples:
        cause = "holds no examples" if root.is_dir() else "is not a folder"
        raise InputError(f"{root} {cause}. Give the folder DIR of this layout:\n{layout}")
    return examples


def frames_folder(root: Path, frame_count: int) -> Dataset:
    examples = neighbours(images_in(root), frame_count)
    return from_files(require(examples, root, f"DIR/*.png, *.jpg or the like: {frame_count} frames or more"))
