"""jaxflow demo"""

import copy
import sys
from pathlib import Path

from ml_collections import ConfigDict

from jaxflow.attack import load_patch
from jaxflow.cli import assemble, attack, evaluate


def run(config: ConfigDict, workdir: Path) -> None:
    patches, curves = evaluate.patches_from(config, config.patch), {}
    network = assemble.network_from(config)
    assemble.dataset_from(config, "eval_data", network)  # a mistake in it should not wait for the training
    for defense in assemble.pipelines_from(config, network):
        name = "vanilla" if defense == "none" else f"{defense}-aware"
        print(f"The {name} patch against {config.network}:", file=sys.stderr)
        against_one = copy.deepcopy(config)
        against_one.defense = [defense]
        attack.train(against_one, workdir / name)
        patches[name] = load_patch(workdir / name / "patch.png")
        curves[f"Training of the {name} patch"] = workdir / name / "loss.png"
    evaluate.score(config, workdir, patches, curves)
