"""The sweep of Scheurer et al. over the defenses' block size and overlap, in figures/parameters_*.pdf.

Runs configs/defense_blocks.py, and takes the options of `jaxflow sweep`.
"""

from pathlib import Path

from jaxflow.cli.main import run_preset

run_preset(Path(__file__).parents[1] / "configs" / "defense_blocks.py")
