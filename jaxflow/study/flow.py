"""Unattacked flow: estimating it, showing it, and checking a network's weights by it."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from jaxflow.arrays import Flow, Size, size_of
from jaxflow.data import Dataset, Example, open_dataset, write_flow
from jaxflow.data.dataset import from_files, stack_frames, unit_range
from jaxflow.data.folders import neighbours
from jaxflow.data.images import IMAGE_SUFFIXES, check_size, to_bytes, write_image
from jaxflow.data.loader import prefetch
from jaxflow.defenses import Pipeline
from jaxflow.defenses.failures import CodeError, naming_pairs
from jaxflow.descriptions.components import Defense, Evaluation, Placement
from jaxflow.descriptions.options import Given, Part
from jaxflow.errors import InputError
from jaxflow.evaluation import evaluate
from jaxflow.evaluation.scoring import NO_PATCH, full_precision, pose_key
from jaxflow.ops.memory import in_turn
from jaxflow.ops.sampling import resize_flow
from jaxflow.progress import Callback, reporting
from jaxflow.report.colours import colour_scale, flow_colours
from jaxflow.report.tables import Table
from jaxflow.runs.outputs import Outputs
from jaxflow.runs.process import tune_process
from jaxflow.runs.work_folder import claim
from jaxflow.study.options import Call
from jaxflow.study.values import unwrapped
from jaxflow.weights.catalogue import default_weights, identify


def show_flow(flow: Any, scale: float | None = None) -> PIL.Image.Image:
    """Draw a flow [H, W, 2]. The hue is its direction, and full colour is `scale` pixels: by default the fastest."""
    return PIL.Image.fromarray(to_bytes(flow_colours(np.asarray(flow), scale or colour_scale([np.asarray(flow)]))))


def estimate_flow(
    *paths: str | Path, workdir: str | Path, preset: Any = None, callback: Callback = None, **options: Any
) -> None:
    """Write the flow of each pair and its picture into `workdir`, behind a defense if one is named.

    The paths are images, a folder of frames or a video; or else give `eval_data`. The options are those of
    `jaxflow flow`. The flow is that of the frames as they were given, even if the network runs at another `size`.
    """
    call, workdir = Call("flow", preset, options), Path(workdir).expanduser()
    suffix, scale, size = (call.options.take(name) for name in ("flow_format", "flow_scale", "size"))
    described = _described(call, eval_data=None) if paths else _described(call)
    if size:
        check_size("size", size)
    frame_count = getattr(call.inputs.network(described.network), "frame_count", 2)
    if paths or described.eval_data is None:
        files = _dataset([Path(path).expanduser() for path in paths], frame_count)
        described = dataclasses.replace(described, eval_data=Given(" ".join(map(str, paths)), files))
    pipeline, dataset = call.inputs.pipeline(described), call.inputs.dataset(described)
    with full_precision(), naming_pairs(tracing=True):
        for own_size in dataset.sizes:
            pipeline.check_memory(own_size)

    def estimates() -> Iterator[tuple[str, Flow]]:
        given_size = getattr(unwrapped(described.eval_data), "size", None)
        for example in prefetch(lambda index: dataset.read(index, given_size, False), range(len(dataset))):
            yield example.name, _estimate(pipeline, example, size, described.seed)

    def files_of(name: str, folder: Path) -> tuple[Path, Path]:
        return folder / "flow" / f"{name}.{suffix}", folder / "colour" / f"{name}.png"

    def write(estimate: tuple[str, Flow]) -> None:
        with outputs.adding() as drafts:
            values, picture = files_of(estimate[0], drafts)
            write_flow(values, np.asarray(estimate[1]))
            write_image(picture, np.asarray(show_flow(estimate[1], scale)) / 255)

    written = {path for name in dataset.names for path in files_of(name, workdir)}
    with claim(workdir, "flow", call.record(), call.inputs.hashes(described), files=written) as finish:
        outputs = Outputs(workdir)
        with reporting(callback, "Estimating", len(dataset), "pair") as advance:
            for _ in prefetch(write, estimates()):
                advance()
        finish(lambda _: None)


def check_weights(*, preset: Any = None, **options: Any) -> Table:
    """The clean EPE of a `network` with its `weights` on `eval_data`, beside the published figure."""
    call = Call("weights check", preset, options)
    described = _described(call, defense=Defense(Part("none")), seed=0)
    network, data = described.network, described.eval_data
    scored = evaluate({"none": call.inputs.pipeline(described)}, {}, call.inputs.dataset(described), progress=True)
    if not (count := sum(score.quality_epe is not None for score in scored.scores)):
        raise InputError(f"{data} has no ground truth. Give kitti2015:DIR with its flow_occ folder.")
    rows = [[f"measured on {count} pairs of {data}", f"{scored.mean('quality_epe', 'none', NO_PATCH):.3f}"]]
    entry = network.network.built_in and identify(network.weights or default_weights(str(network.network.source)))
    if entry and entry.published:
        rows.append([f"published for all 200 of KITTI 2015 ({entry.published.source})", f"{entry.published.epe:.2f}"])
    else:
        rows.append(["no figure is known to be published for these weights", "-"])
    return Table(f"{network.network.source}, convention {network.convention}", ["", "EPE (px)"], rows)


def _described(call: Call, **fixed: Any) -> Evaluation:
    if len(call.options["defense"]) > 1 and "defense" not in fixed:
        raise InputError("Name one defense, or none.")
    described = call.options.describe(Evaluation, placement=Placement(), zero_flow=False, **fixed)
    call.refuse_unread()
    tune_process()
    return described


def _estimate(pipeline: Pipeline, example: Example, size: Size | None, seed: int) -> Flow:
    frames = unit_range(stack_frames(list(np.asarray(example.frames)), size))
    key = pose_key(seed, example.name) if pipeline.random else None
    with full_precision(), naming_pairs([example.name], tracing=True):
        if not np.isfinite(np.asarray(flow := pipeline(frames, key))).all():
            pipeline.check_defense(frames, key)
            raise CodeError(pipeline.network, "NaN or infinity")
    flow = in_turn(flow)
    return resize_flow(flow, size_of(example.frames))


def _dataset(paths: Sequence[Path], frame_count: int) -> Dataset:
    if len(paths) == 1 and paths[0].suffix.lower() not in IMAGE_SUFFIXES:
        return open_dataset(f"{'frames' if paths[0].is_dir() else 'video'}:{paths[0]}", frame_count=frame_count)
    if len(paths) < frame_count:
        raise InputError(f"The network needs {frame_count} images or more, a folder of frames or a video.")
    return from_files(neighbours(paths, frame_count))
