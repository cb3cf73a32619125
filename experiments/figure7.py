"""Figure 7 of Scheurer et al.: the vanilla, the LGS-aware and the manual patch, in figures/patches.pdf.

Runs configs/figure7.py, and takes the options of `jaxflow sweep`.
"""

from pathlib import Path

from jaxflow.cli.main import run_preset

run_preset(Path(__file__).parents[1] / "configs" / "figure7.py")
