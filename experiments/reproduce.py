"""Run a table or a figure of the papers.

    python experiments/reproduce.py NAME [the options of `jaxflow sweep`]

It sweeps configs/NAME.py into work/NAME. All experiments share work/store, so none trains what another has trained.
"""

import sys
from pathlib import Path

from jaxflow.cli.main import main

PRESETS = {path.stem: path for path in sorted((Path(__file__).parents[1] / "configs").glob("*.py"))}

if __name__ == "__main__":
    name, *options = sys.argv[1:] or [""]
    if name not in PRESETS:
        sys.exit(f"{__doc__}\nNAME is one of {', '.join(PRESETS)}.")
    sys.exit(main(["sweep", f"--config={PRESETS[name]}", f"--workdir=work/{name}", "--store=work/store", *options]))
