"""Figure 1 of the DICL supplement: DICL's flow under a patch of 51 px, in figures/panel.pdf.

Runs configs/dicl_figure1.py, and takes the options of `jaxflow sweep`.
"""

from pathlib import Path

from jaxflow.cli.main import run_preset

run_preset(Path(__file__).parents[1] / "configs" / "dicl_figure1.py")
