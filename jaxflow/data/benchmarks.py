"""Sintel, Spring, HD1K and Middlebury. A `part` is "all", or "train" or "val" of a split that a paper made."""

import itertools
from collections.abc import Collection
from pathlib import Path

from jaxflow.data.dataset import Dataset, Files, from_files, halved
from jaxflow.data.flow_files import GroundTruth, read_flow
from jaxflow.data.folders import listing, numbered_runs, require

# The validation scenes of each split.
SINTEL_SCHEURER = ("ambush_2", "bamboo_2", "cave_2", "market_2", "shaman_2", "temple_2")
SINTEL_ZHAO = ("ambush_2", "ambush_6", "bamboo_2", "cave_4", "market_6", "temple_2")
_SPRING_SCHEURER = ("0002", "0010", "0018", "0026", "0032", "0045")
_HD1K_SCHEURER = ("000009", "000013", "000018", "000019", "000032")

_NNNN = "[0-9]" * 4


def sintel(
    root: Path,
    frame_count: int,
    bits: int | None,
    *,
    render_pass: str,
    part: str = "all",
    held_out: Collection[str] = SINTEL_SCHEURER,
) -> Dataset:
    folder = "test" if part == "test" else "training"
    examples = []
    for scene in listing(root / folder / render_pass):
        if _belongs(scene.name, part, held_out):
            for _, frames in numbered_runs(listing(scene, f"frame_{_NNNN}.png"), frame_count):
                name = f"{scene.name}/{frames[-2].stem}"
                examples.append(Files(name, frames, None if part == "test" else root / f"training/flow/{name}.flo"))
    if part == "val" and held_out == SINTEL_SCHEURER:
        examples = examples[::3]  # the paper scores every third pair
    layout = f"DIR/{folder}/{render_pass}/<scene>/frame_NNNN.png: {frame_count} frames or more"
    return from_files(require(examples, root, layout), bits=bits)


def spring(root: Path, frame_count: int, bits: int | None, *, part: str = "all") -> Dataset:
    """Both cameras and directions. The paper's split has the left camera alone, forwards, at half the size."""
    folder, split = "test" if part == "test" else "train", part in ("train", "val")
    views = [("left", "FW")] if split else list(itertools.product(("left", "right"), ("FW", "BW")))
    examples = []
    for sequence, (camera, direction) in itertools.product(listing(root / folder), views):
        if _belongs(sequence.name, part, _SPRING_SCHEURER):
            paths = listing(sequence / f"frame_{camera}", f"frame_{camera}_{_NNNN}.png")
            for number, frames in numbered_runs(paths, frame_count, backwards=direction == "BW"):
                kind = f"flow_{direction}_{camera}"
                flow = None if part == "test" else sequence / kind / f"{kind}_{number}.flo5"
                examples.append(Files(f"{sequence.name}/{direction}_{camera}_{number}", frames, flow))
    layout = f"DIR/{folder}/SSSS/frame_left/frame_left_NNNN.png"
    dataset = from_files(require(examples, root, layout), read_truth=_read_spring_truth, bits=bits)
    return halved(dataset) if split else dataset


def hd1k(root: Path, frame_count: int, bits: int | None, *, part: str = "all") -> Dataset:
    """The paper's split is at half the size."""
    paths = listing(root / "hd1k_input" / "image_2", f"*_{_NNNN}.png")
    examples = [
        Files(frames[-2].stem, frames, root / "hd1k_flow_gt" / "flow_occ" / frames[-2].name)
        for sequence, members in itertools.groupby(paths, lambda path: path.stem[:-5])
        if _belongs(sequence, part, _HD1K_SCHEURER)
        for _, frames in numbered_runs(list(members), frame_count)
    ]
    dataset = from_files(require(examples, root, "DIR/hd1k_input/image_2/SSSSSS_NNNN.png"), bits=bits)
    return dataset if part == "all" else halved(dataset)


def middlebury(root: Path, frame_count: int, bits: int | None) -> Dataset:
    examples = [
        Files(
            scene.name,
            [scene / f"frame{number:02}.png" for number in range(12 - frame_count, 12)],
            root / "other-gt-flow" / scene.name / "flow10.flo",
        )
        for scene in listing(root / "other-data", "*/")
    ]
    return from_files(require(examples, root, "DIR/other-data/<scene>/frame10.png, frame11.png"), bits=bits)


def _belongs(scene: str, part: str, held_out: Collection[str]) -> bool:
    return part not in ("train", "val") or (scene in held_out) == (part == "val")


def _read_spring_truth(path: Path) -> GroundTruth:
    """The file has four vectors a pixel, which are in the frame's pixels already."""
    flow, valid = read_flow(path)
    return GroundTruth(flow[::2, ::2], valid[::2, ::2])
