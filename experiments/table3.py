"""Table 3 of Scheurer et al.: the robustness against the checkerboard.

Runs configs/table3.py, and takes the options of `jaxflow sweep`.
"""

from pathlib import Path

from jaxflow.cli.main import run_preset

run_preset(Path(__file__).parents[1] / "configs" / "table3.py")
