"""Table 1 of Scheurer et al.: the quality of each network under each defense.

Runs configs/table1.py, and takes the options of `jaxflow sweep`.
"""

from pathlib import Path

from jaxflow.cli.main import run_preset

run_preset(Path(__file__).parents[1] / "configs" / "table1.py")
