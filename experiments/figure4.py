"""Figure 4 of Scheurer et al.: each network's flow with and without the vanilla patch, in figures/flows.pdf.

Runs configs/figure4.py, and takes the options of `jaxflow sweep`.
"""

from pathlib import Path

from jaxflow.cli.main import run_preset

run_preset(Path(__file__).parents[1] / "configs" / "figure4.py")
