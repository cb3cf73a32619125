"""jaxflow flow"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from jaxflow.arrays import Flow, Size, size_of
from jaxflow.cli import assemble
from jaxflow.data import Dataset, Example, open_dataset, write_flow
from jaxflow.data.dataset import from_files, stack_frames, unit_range
from jaxflow.data.flow_files import WRITTEN_SUFFIXES
from jaxflow.data.folders import neighbours
from jaxflow.data.images import IMAGE_SUFFIXES, check_size, write_image
from jaxflow.data.loader import prefetch
from jaxflow.defenses import Pipeline
from jaxflow.errors import InputError, check_choice
from jaxflow.evaluation.scoring import full_precision
from jaxflow.ops.memory import in_turn
from jaxflow.ops.sampling import resize_flow
from jaxflow.report.colours import colour_scale, flow_colours


def run(config: ConfigDict, workdir: Path, *inputs: str) -> None:
    check_choice("flow_format", config.flow_format, [suffix[1:] for suffix in WRITTEN_SUFFIXES])
    if config.size:
        check_size("size", config.size)
    pipeline = Pipeline(assemble.network_from(config))
    dataset = _dataset(config, [Path(path).expanduser() for path in inputs], pipeline.frame_count)
    with full_precision():
        for size in {config.size or size for size in dataset.sizes}:
            pipeline.check_memory(size)
    if inputs:
        config.eval_data = " ".join(inputs)  # for the record

    def estimates() -> Iterator[tuple[str, Flow]]:
        for example in prefetch(lambda index: dataset.read(index, None, False), range(len(dataset))):
            yield example.name, _estimate(pipeline, example, config.size)

    def write(estimate: tuple[str, Flow]) -> None:
        name, flow = estimate[0], np.asarray(estimate[1])
        write_flow(workdir / "flow" / f"{name}.{config.flow_format}", flow)
        write_image(workdir / "colour" / f"{name}.png", flow_colours(flow, config.flow_scale or colour_scale([flow])))

    with assemble.work_folder(workdir, "flow", config, weights=assemble.weights_hashes(config)[0]) as finish:
        for _ in tqdm(prefetch(write, estimates()), "Estimating", len(dataset), unit="pair"):
            pass
        finish(lambda: None)
    print(f"Wrote the flow to {workdir / 'flow'} and its pictures to {workdir / 'colour'}.")


def _estimate(pipeline: Pipeline, example: Example, size: Size | None) -> Flow:
    """The flow of the frames as they were given, even if the network runs at another size."""
    frames = unit_range(stack_frames(list(np.asarray(example.frames)), size))
    with full_precision():
        flow = in_turn(pipeline(frames))
    return resize_flow(flow, size_of(example.frames))


def _dataset(config: ConfigDict, paths: list[Path], frame_count: int) -> Dataset:
    if not paths and config.eval_data:
        return open_dataset(config.eval_data, frame_count=frame_count)
    if len(paths) == 1 and paths[0].suffix.lower() not in IMAGE_SUFFIXES:
        return open_dataset(f"{'frames' if paths[0].is_dir() else 'video'}:{paths[0]}", frame_count=frame_count)
    if len(paths) < frame_count:
        raise InputError(f"{config.network} needs {frame_count} images or more, a folder of frames or a video.")
    return from_files(neighbours(paths, frame_count))
