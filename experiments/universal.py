"""One patch of 51 px, trained against FlowNet2 and PWC-Net at once and scored on five networks.

Runs configs/universal.py, and takes the options of `jaxflow sweep`.
"""

from pathlib import Path

from jaxflow.cli.main import run_preset

run_preset(Path(__file__).parents[1] / "configs" / "universal.py")
