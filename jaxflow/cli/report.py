"""jaxflow report"""

from pathlib import Path

from ml_collections import ConfigDict

from jaxflow.report.writing import write_report
from jaxflow.runs.results import read_results

_LONGEST_PRINTED = 40  # rows


def run(config: ConfigDict, workdir: Path) -> None:
    for table in write_report(workdir, read_results(workdir)):
        short = len(table.rows) <= _LONGEST_PRINTED
        print(table if short else f"{table.title}\n({len(table.rows)} rows; see the page)", end="\n\n")
    print(f"Wrote {workdir / 'report.html'}, with results.csv, tables and figures beside it.")
