"""Tables 1 and 2 of Scheurer et al. on Sintel, Spring, HD1K and Driving, with the splits of their code.

Runs configs/other_datasets.py, and takes the options of `jaxflow sweep`.
"""

from pathlib import Path

from jaxflow.cli.main import run_preset

run_preset(Path(__file__).parents[1] / "configs" / "other_datasets.py")
