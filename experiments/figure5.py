"""Figure 5 of Scheurer et al.: quality against robustness, in figures/trade_off.pdf.

Runs configs/figure5.py, and takes the options of `jaxflow sweep`.
"""

from pathlib import Path

from jaxflow.cli.main import run_preset

run_preset(Path(__file__).parents[1] / "configs" / "figure5.py")
