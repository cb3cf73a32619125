"""Table 2 of the DICL supplement: the error against ground truth for four patch sizes.

Runs configs/dicl_table2.py, and takes the options of `jaxflow sweep`.
"""

from pathlib import Path

from jaxflow.cli.main import run_preset

run_preset(Path(__file__).parents[1] / "configs" / "dicl_table2.py")
