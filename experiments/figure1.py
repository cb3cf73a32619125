"""Figure 1 of Scheurer et al.: patches, defended frames and flows, in figures/panel.pdf.

Runs configs/figure1.py, and takes the options of `jaxflow sweep`.
"""

from pathlib import Path

from jaxflow.cli.main import run_preset

run_preset(Path(__file__).parents[1] / "configs" / "figure1.py")
