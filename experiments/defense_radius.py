"""The sweep of Scheurer et al. over ILP's inpainting radius, in figures/parameters_1.pdf.

Runs configs/defense_radius.py, and takes the options of `jaxflow sweep`.
"""

from pathlib import Path

from jaxflow.cli.main import run_preset

run_preset(Path(__file__).parents[1] / "configs" / "defense_radius.py")
