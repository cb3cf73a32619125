"""jaxflow attack"""

import dataclasses
import logging
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from jaxflow.attack import Attack, Setting, save_patch
from jaxflow.cli import assemble
from jaxflow.errors import InputError
from jaxflow.evaluation import evaluate
from jaxflow.report.figures import loss_curve, panel, save_figure
from jaxflow.report.tables import Table, write_csv
from jaxflow.runs import TrainedPatch, train_patches


def run(config: ConfigDict, workdir: Path) -> None:
    losses = train(config, workdir).losses
    parts = np.array_split(np.arange(len(losses)), min(len(losses), 5))
    rows = [(f"{part[0] + 1} to {part[-1] + 1}", float(losses[part].mean())) for part in parts]
    print(Table("Mean cosine between the clean and the attacked flow; lower is stronger", ["steps", "loss"], rows))
    print(f"\nWrote {workdir / 'patch.png'}, with loss.csv, loss.png and attack.png beside it.")


def train(config: ConfigDict, workdir: Path) -> TrainedPatch:
    if len(config.defense) > 1:
        raise InputError("A patch is trained against one defense. Run attack once for each, in its own --workdir.")
    setting = Setting(config.optimizer, config.learning_rate, config.box)
    network = assemble.network_from(config, training=True)
    pipelines = assemble.pipelines_from(config, network)
    dataset = assemble.dataset_from(config, "train_data", network)
    [(defense, pipeline)] = pipelines.items()
    placement = assemble.placement_from(config)
    attack = Attack(config.patch_size, placement, assemble.DEFENSES[defense][2], config.penalty_weight)

    with assemble.work_folder(workdir, "attack", config, weights=network):
        [trained] = train_patches(
            pipeline,
            dataset,
            attack,
            settings=[setting],
            seeds=[config.seed],
            steps=config.steps,
            progress=True,
        )
        save_patch(workdir / "patch.png", trained.patch)
        write_csv(workdir / "loss.csv", ["step", "loss"], enumerate(trained.losses.tolist(), 1))
        save_figure(workdir / "loss.png", loss_curve(trained.losses))
        first, patches = dataclasses.replace(dataset, names=dataset.names[:1]), {"patch": trained.patch}
        views = evaluate(pipelines, patches, first, placement=placement, seed=config.seed).views
        save_figure(workdir / "attack.png", panel(patches, views))
    if trained.fault:
        logging.getLogger(__name__).warning(trained.fault)
    return trained
