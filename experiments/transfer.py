"""The transfer matrix: each network's patch of 51 px, scored on every network.

Runs configs/transfer.py, and takes the options of `jaxflow sweep`.
"""

from pathlib import Path

from jaxflow.cli.main import run_preset

run_preset(Path(__file__).parents[1] / "configs" / "transfer.py")
