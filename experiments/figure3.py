"""Figure 3 of Scheurer et al.: the strongest patches of each network and attack, in figures/patches.pdf.

Runs configs/figure3.py, and takes the options of `jaxflow sweep`.
"""

from pathlib import Path

from jaxflow.cli.main import run_preset

run_preset(Path(__file__).parents[1] / "configs" / "figure3.py")
