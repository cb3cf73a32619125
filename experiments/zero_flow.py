"""The zero-flow test of Ranjan et al.: two identical frames, with and without a patch of 51 px.

Runs configs/zero_flow.py, and takes the options of `jaxflow sweep`.
"""

from pathlib import Path

from jaxflow.cli.main import run_preset

run_preset(Path(__file__).parents[1] / "configs" / "zero_flow.py")
