"""jaxflow attack"""

import shutil
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from jaxflow.attack import load_patch
from jaxflow.cli import assemble
from jaxflow.cli.plan import Row
from jaxflow.cli.sweep import store_of
from jaxflow.cli.training import Program
from jaxflow.errors import InputError
from jaxflow.evaluation import evaluate
from jaxflow.files import replacing
from jaxflow.report.pictures import panel
from jaxflow.report.plots import loss_curve, save_figure
from jaxflow.report.tables import Table
from jaxflow.runs.store import read_losses


def run(config: ConfigDict, workdir: Path) -> None:
    if len(config.defense) > 1:
        raise InputError("A patch is trained against one defense. For several, use `jaxflow sweep`.")
    program, store = Program([Row([config])]), store_of(config, workdir)
    key = program.key(config)
    with assemble.work_folder(workdir, "attack", config, weights=program.inputs["weights"][0], run=key) as finish:
        program.train(store, [config.seed])
        finish(lambda: _write(program, store.run_folder(key), workdir))
    losses = read_losses(workdir)
    parts = np.array_split(np.arange(len(losses)), min(len(losses), 5))
    rows = [(f"{part[0] + 1} to {part[-1] + 1}", f"{losses[part].mean():.3f}") for part in parts]
    print(
        Table(f"Mean loss ({config.distance}, protocol {config.protocol}); lower is stronger", ["steps", "loss"], rows)
    )
    print(f"\nWrote {workdir / 'patch.png'}, with loss.csv, loss.png and attack.png beside it.")


def _write(program: Program, stored: Path, workdir: Path) -> None:
    for name in ("patch.png", "loss.csv"):
        with replacing(workdir / name) as draft:
            shutil.copyfile(stored / name, draft)
    save_figure(workdir / "loss.png", loss_curve(read_losses(workdir)))
    config, patches = program.config, {"patch": load_patch(workdir / "patch.png")}
    pipeline = assemble.pipeline_from(config)
    first = assemble.dataset_from(config, "train_data", pipeline.frame_count).first(1)
    views = evaluate({config.defense[0]: pipeline}, patches, first, placement=program.attack.placement).views
    save_figure(workdir / "attack.png", panel({"patch": np.asarray(patches["patch"])}, views))
