"""jaxflow print"""

from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from jaxflow.cli import assemble
from jaxflow.errors import InputError
from jaxflow.report.printing import write_print


def run(config: ConfigDict, workdir: Path) -> None:
    [source, *others] = config.patch or [str(workdir.absolute())]
    if others:
        raise InputError("Print one patch at a time, each in its own --workdir.")
    patch = np.asarray(assemble.patch_from(config, source))
    paths = [workdir / f"print_{config.centimetres:g}cm.{suffix}" for suffix in ("pdf", "png")]
    for path in paths:
        write_print(path, patch, config.centimetres)
    print(f"Wrote {paths[0]} and {paths[1].name}. Print at 100 %, not fitted to the page.")
