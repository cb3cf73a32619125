"""Figure 2 of Scheurer et al.: what ILP and LGS do to clean and attacked frames, in figures/panel.pdf.

Runs configs/figure2.py, and takes the options of `jaxflow sweep`.
"""

from pathlib import Path

from jaxflow.cli.main import run_preset

run_preset(Path(__file__).parents[1] / "configs" / "figure2.py")
