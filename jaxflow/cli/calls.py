"""Each command's one call of the library, and what it prints."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jaxflow
from jaxflow.cli import weights
from jaxflow.report.tables import Table


def call(command: str, operands: Sequence[str], options: dict[str, Any]) -> object:
    if command == "weights":
        return weights.run(options, *operands)
    workdir = Path(options.pop("workdir", "")).expanduser()
    if options.pop("dry_run", False):
        runs, count = jaxflow.study.list_runs(**options)
        rows = [[str(number), *row] for number, row in enumerate(runs.to_numpy(), 1)]
        return Table(f"{len(runs)} runs to train, and {count} setups to score in", ["run", *runs.columns], rows)
    match command:
        case "attack":
            run = jaxflow.train_patch(workdir=workdir, **options)
            return f"{run}\n\nWrote {workdir / 'patch.png'}, with loss.csv, loss.png and attack.png beside it."
        case "harden":
            hardened = jaxflow.harden(workdir=workdir, **options)
            return f"{hardened}\n\nWrote {workdir / 'weights.safetensors'}, and {workdir / 'audit' / 'report.html'}."
        case "flow":
            jaxflow.estimate_flow(*operands, workdir=workdir, **options)
            return f"Wrote the flow to {workdir / 'flow'} and its pictures to {workdir / 'colour'}."
        case "print":
            document, picture = jaxflow.print_patch(workdir=workdir, **options)
            return f"Wrote {document} and {picture.name}. Print at 100 %, not fitted to the page."
        case "report":
            (results := jaxflow.load_results(workdir)).write_report(workdir)
        case _:
            results = getattr(jaxflow, command)(workdir=workdir, **options)
    if results is None:
        return "This shard is done. The last one writes the report; if one has died, run the same command again."
    return f"{results}\n\nWrote {workdir / 'report.html'}, with results.csv, tables and figures beside it."
