"""Sintel and Middlebury."""

from pathlib import Path

from jaxflow.data.dataset import Dataset, Files, from_files
from jaxflow.data.folders import listing, require


def sintel(root: Path, frame_count: int, *, render_pass: str) -> Dataset:
    """Every training pair of one pass."""
    examples = []
    for scene in listing(root / "training" / render_pass):
        numbers = [int(path.stem[-4:]) for path in listing(scene, f"frame_{'[0-9]' * 4}.png")]
        for start in range(min(numbers, default=0), max(numbers, default=0) - frame_count + 2):
            frames = [scene / f"frame_{number:04}.png" for number in range(start, start + frame_count)]
            name = f"{scene.name}/{frames[-2].stem}"
            examples.append(Files(name, frames, root / "training" / "flow" / f"{name}.flo"))
    layout = f"DIR/training/{render_pass}/<scene>/frame_NNNN.png: {frame_count} frames or more"
    return from_files(require(examples, root, layout))


def middlebury(root: Path, frame_count: int) -> Dataset:
    examples = [
        Files(
            scene.name,
            [scene / f"frame{number:02}.png" for number in range(12 - frame_count, 12)],
            root / "other-gt-flow" / scene.name / "flow10.flo",
        )
        for scene in listing(root / "other-data", "*/")
    ]
    return from_files(require(examples, root, "DIR/other-data/<scene>/frame10.png, frame11.png"))
