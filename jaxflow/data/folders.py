"""Listing folders of frames, and the user's own as a dataset."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import natsort

from jaxflow.data.dataset import Dataset, Files, from_files
from jaxflow.data.frame_order import sequences
from jaxflow.data.image_headers import check_format
from jaxflow.data.images import IMAGE_SUFFIXES
from jaxflow.errors import InputError


def listing(folder: Path, pattern: str = "*") -> list[Path]:
    """What matches, in natural order and without hidden files."""
    visible = (path for path in folder.glob(pattern) if not path.name.startswith("."))
    return natsort.natsorted(visible, key=str)


def images_in(folder: Path, pattern: str = "*") -> list[Path]:
    """An image in a format that is not read is refused, unless a converted copy lies beside it."""
    paths = listing(folder, pattern)
    images = [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
    stems = {path.stem for path in images}
    for path in paths:
        if path.stem not in stems:
            check_format(path)
    return images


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


def frames_folder(root: Path, frame_count: int, bits: int | None) -> Dataset:
    """`root` is a folder, or a pattern such as DIR/left_*.png."""
    root, pattern = (root.parent, root.name) if "*" in root.name and not root.is_dir() else (root, "*")
    examples = [files for frames in sequences(images_in(root, pattern)) for files in neighbours(frames, frame_count)]
    layout = f"DIR/{'*.png, *.jpg or the like' if pattern == '*' else pattern}: {frame_count} frames or more"
    return from_files(require(examples, root, layout), bits=bits)
