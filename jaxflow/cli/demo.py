"""jaxflow demo: a sweep over the defenses, with defaults that need no download."""

from pathlib import Path

from ml_collections import ConfigDict

from jaxflow.cli import sweep


def run(config: ConfigDict, workdir: Path) -> None:
    config.eval_grid = [[{"defense": config.defense}]]
    sweep.run(config, workdir, "demo")
