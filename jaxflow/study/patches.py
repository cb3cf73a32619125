"""One patch: training it, pasting it into frames, and printing it."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxflow.arrays import Patch, size_of
from jaxflow.data import unit_range
from jaxflow.descriptions import Placement, Run
from jaxflow.errors import InputError
from jaxflow.evaluation import evaluate
from jaxflow.files import write_csv
from jaxflow.progress import Callback
from jaxflow.report.pictures import panel
from jaxflow.report.plots import loss_curve, save_figure
from jaxflow.report.printing import write_print
from jaxflow.report.tables import Table
from jaxflow.runs.outputs import Outputs
from jaxflow.study import format1, racing
from jaxflow.study.experiment import Experiment
from jaxflow.study.inputs import patch_from
from jaxflow.study.options import Call
from jaxflow.study.plan import attack_name, fixed_patches
from jaxflow.study.results import for_notebooks
from jaxflow.threats import posed
from jaxflow.threats.patch_files import save_patch


@dataclasses.dataclass(frozen=True, repr=False)
class PatchRun:
    """What `train_patch` returns."""

    patch: Patch  # RGBA, with the 8 bits of its file
    losses: np.ndarray  # of each step; NaN where one was skipped
    fault: str | None  # in plain words, if the training cannot be trusted

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame({"step": range(1, len(self.losses) + 1), "loss": self.losses})

    def plot(self) -> Figure:
        return for_notebooks(loss_curve(self.losses))

    def save(self, folder: str | Path) -> None:
        """Write patch.png, loss.csv and loss.png."""
        with Outputs(Path(folder).expanduser()).adding() as drafts:
            save_patch(drafts / "patch.png", self.patch)
            write_csv(drafts / "loss.csv", ["step", "loss"], enumerate(self.losses.tolist(), 1))
            save_figure(drafts / "loss.png", self.plot())

    def __repr__(self) -> str:
        parts = np.array_split(np.arange(len(self.losses)), min(len(self.losses), 5))
        rows = [(f"{part[0] + 1} to {part[-1] + 1}", f"{self.losses[part].mean():.3f}") for part in parts]
        return str(Table("Mean loss; lower is stronger", ["steps", "loss"], rows))


def train_patch(
    network: Any = None,
    train_data: Any = None,
    *,
    workdir: str | Path | None = None,
    preset: Any = None,
    callback: Callback = None,
    **options: Any,
) -> PatchRun:
    """Train one universal patch against a network, through its defense if it has one.

    Args:
        network: A `Pipeline`, any callable network, or what `--config.network` takes.
        train_data: KIND:PATH, a dataset, a slice of one, or a list of examples.
        workdir: A folder for the results. The same call goes on there where it stopped.
        preset: A preset's file, a mapping of options, or a list of those. It may hold options that go unused.
        callback: Gets a `Progress` after each step or pair, in place of the progress bars.
        **options: Those of `jaxflow attack`, such as `patch_size` and `steps`. One that has no effect is refused.

    Returns:
        The run, with its `patch` and its `losses`.
    """
    call = Call("attack", preset, options, format1.attack_of(workdir, "attack"), network=network, train_data=train_data)
    if len(call.options["defense"]) > 1:
        raise InputError("A patch is trained against one defense. For several, use a sweep.")
    run, experiment = call.options.describe(Run), Experiment(call, workdir, callback)
    training, defense = run.training, str(run.training.defense.defense.source)

    def write(folder: Path) -> None:
        result.save(folder)
        pipelines, patches = {defense: call.inputs.pipeline(training)}, {"patch": np.asanyarray(result.patch)}
        first = call.inputs.dataset(training)[:1]
        views = evaluate(pipelines, patches, first, placement=training.attack.placement).views
        with Outputs(folder).adding() as drafts:
            save_figure(drafts / "attack.png", panel(patches, views))

    with experiment.running([run], []) as finish:
        racing.train(experiment, [run], attack_name(defense))
        result = PatchRun(*experiment.trained(run)[2:])
        finish(write)
    return result


def paste_patch(frames: Any, patch: Any, *, seed: int = 0, flow: Any = None, **options: Any) -> jax.Array:
    """Paste a patch into frames [T, H, W, 3], or into one image, and return them as floats in [0, 1].

    The patch is an array, a run or a file. The seed draws its pose, and the options, such as `position` and
    `max_angle`, bound it. A `moving` patch needs the clean `flow`.
    """
    call, images = Call("paste_patch", None, options), jnp.asarray(frames)
    threat = posed(patch_from(patch, call.options.take("protocol"), names=()), call.options.describe(Placement))
    call.refuse_unread()
    if threat.threat.needs_flow and flow is None:
        raise InputError("A moving patch follows the flow beneath it. Give the clean flow as `flow`.")
    threat.threat.check(size_of(images))
    stack = images.reshape(-1, *images.shape[-3:])
    attacked, _ = threat.apply(unit_range(stack) if stack.dtype == jnp.uint8 else stack, jax.random.key(seed), flow)
    return attacked.reshape(images.shape)


def print_patch(patch: Any = None, *, workdir: str | Path, preset: Any = None, **options: Any) -> list[Path]:
    """Write a patch, by default that of `workdir`, as PDF and PNG at a width in `centimetres`. Returns the files."""
    folder = Path(workdir).expanduser()
    call = Call("print", preset, options, {"patch": [str(folder.absolute())]}, patch=patch)
    sources, width = fixed_patches(call.options, call.options.take("patch")), call.options.take("centimetres")
    call.refuse_unread()
    if len(sources) != 1:
        raise InputError("Print one patch at a time, each in its own work folder.")
    paths = [folder / f"print_{width:g}cm.{suffix}" for suffix in ("pdf", "png")]
    pixels = np.asarray(patch_from(*sources[0][:4]))
    with Outputs(folder).adding() as drafts:
        for path in paths:
            write_print(drafts / path.name, pixels, width)
    return paths
