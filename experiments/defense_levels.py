"""The sweep of Scheurer et al. over the defenses' threshold and strength, in figures/parameters_*.pdf.

Runs configs/defense_levels.py, and takes the options of `jaxflow sweep`.
"""

from pathlib import Path

from jaxflow.cli.main import run_preset

run_preset(Path(__file__).parents[1] / "configs" / "defense_levels.py")
