"""Table 2 of Scheurer et al.: the robustness of each network for each attack and defense.

Runs configs/table2.py, and takes the options of `jaxflow sweep`.
"""

from pathlib import Path

from jaxflow.cli.main import run_preset

run_preset(Path(__file__).parents[1] / "configs" / "table2.py")
