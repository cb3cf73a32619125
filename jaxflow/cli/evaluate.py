"""jaxflow evaluate: a sweep that trains nothing."""

from pathlib import Path

from ml_collections import ConfigDict

from jaxflow.cli import sweep
from jaxflow.cli.config import variant


def run(config: ConfigDict, workdir: Path) -> None:
    own = workdir / "patch.png"
    config = variant(config, train=False, patch=config.patch or [str(own) if own.exists() else "checkerboard"])
    config.eval_grid = [[{"defense": config.defense}]]
    sweep.run(config, workdir, "evaluate")
