"""Figure 2 of the DICL supplement: its flow on FlyingChairs and FlyingThings3D, in figures/flows.pdf.

Runs configs/dicl_figure2.py, and takes the options of `jaxflow sweep`.
"""

from pathlib import Path

from jaxflow.cli.main import run_preset

run_preset(Path(__file__).parents[1] / "configs" / "dicl_figure2.py")
