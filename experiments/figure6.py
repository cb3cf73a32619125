"""Figure 6 of Scheurer et al.: how a patch draws LGS away from the rest of the frame, in figures/panel.pdf.

Runs configs/figure6.py, and takes the options of `jaxflow sweep`.
"""

from pathlib import Path

from jaxflow.cli.main import run_preset

run_preset(Path(__file__).parents[1] / "configs" / "figure6.py")
