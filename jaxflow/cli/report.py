"""jaxflow report"""

from pathlib import Path

from ml_collections import ConfigDict

from jaxflow.report.writing import write_report
from jaxflow.runs.results import read_results

_LONGEST_PRINTED = 40  # rows


def run(config: ConfigDict, workdir: Path) -> None:
    tables, findings = write_report(workdir, read_results(workdir))
    for table in tables:
        short = len(table.rows) <= _LONGEST_PRINTED
        print(table if short else f"{table.title}\n({len(table.rows)} rows; see the page)", end="\n\n")
    print(*findings, f"Wrote {workdir / 'report.html'}, with results.csv, tables and figures beside it.", sep="\n")
