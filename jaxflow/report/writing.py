"""A work folder's report: the page, and beside it the tables as CSV and LaTeX and the figures as PNG and PDF."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from jaxflow.defaults import PROTOCOLS
from jaxflow.evaluation.results import ResultData, as_text
from jaxflow.files import write_csv, write_text
from jaxflow.report.audit import audit_exhibits, audit_notes, audit_summaries
from jaxflow.report.card import card_summaries
from jaxflow.report.cells import cells_of
from jaxflow.report.gallery import Exhibit, exhibits
from jaxflow.report.page import write_page
from jaxflow.report.plots import save_figure
from jaxflow.report.summary import LEGEND, settings_summary, summaries
from jaxflow.report.tables import Table

_LONGEST_PRINTED = 40  # rows
_ROWS_AT_ONCE = 10_000


class Report:
    def __init__(self, results: ResultData) -> None:
        self.results, self.cells, audit = results, cells_of(results.entries), results.audit
        self.leading = [*(audit_summaries(audit, self.cells) if audit else ()), *card_summaries(self.cells)]
        self.summaries = [*self.leading, *summaries(self.cells)]
        self.runs = [settings_summary(results.candidates)] if results.candidates else []
        self.notes = audit_notes(audit) if audit else []

    def exhibits(self) -> Iterator[Exhibit]:
        audit = self.results.audit
        return itertools.chain(audit_exhibits(audit, self.results) if audit else (), exhibits(self.results, self.cells))

    def __str__(self) -> str:
        eventful = any(run.strength or run.fault for run in self.results.candidates)
        only_card = "suite" in self.cells and self.cells["suite"].notna().all()  # The page has its parts.
        tables = [summary.table for summary in (self.leading if only_card else self.summaries) + self.runs * eventful]
        texts = [
            t if len(t.rows) <= _LONGEST_PRINTED else f"{t.title}\n({len(t.rows)} rows; see the page)" for t in tables
        ]
        return "\n\n".join([*map(str, texts), "\n".join(self.notes)]).strip()

    def write(self, folder: Path) -> None:
        _write_scores(folder / "results.csv", self.results.table)
        if (audit := self.results.audit) and audit.errors:
            truth = "ground truth" if audit.own_error is None else "undefended flow"
            verdict = {"verdict": audit.verdict, **audit.errors, "against": truth, "reason": audit.reason}
            write_text(folder / "verdict.json", json.dumps(verdict, indent=2))
        for name, table, header, records in (*self.summaries, *self.runs):
            write_csv(folder / "tables" / f"{name}.csv", header, records)
            write_text(folder / "tables" / f"{name}.tex", table.latex())
        pictures = {}
        for name, caption, figure in self.exhibits():
            pictures[caption] = folder / "figures" / f"{name}.png"
            for suffix in (".png", ".pdf"):
                save_figure(pictures[caption].with_suffix(suffix), figure)

        setups = as_text([entry.setup for entry in self.results.entries])
        listed = {str(name): list(values.dropna().unique()) for name, values in setups.items()}
        kinds = dict.fromkeys(data.partition(":")[0] for data in listed["eval_data"])
        protocols = [f"Protocol {name} is that of {PROTOCOLS[name].citation}." for name in listed["protocol"]]
        rows = [(name, ", ".join(values)) for name, values in listed.items() if any(values)]
        appendix = [*(runs.table for runs in self.runs), Table("The setup of the scoring", ["field", "values"], rows)]
        title, tables = f"{', '.join(listed['network'])} on {', '.join(kinds)}", [s.table for s in self.summaries]
        write_page(folder / "report.html", title, [*self.notes, LEGEND, *protocols], tables, pictures, appendix)


def _write_scores(path: Path, scores: pd.DataFrame) -> None:
    """A part at a time, since Python's objects take many times the memory of the table."""
    parts = (
        scores.iloc[start : start + _ROWS_AT_ONCE].astype(object) for start in range(0, len(scores), _ROWS_AT_ONCE)
    )
    rows = (row for part in parts for row in part.where(part.notna(), None).values.tolist())
    write_csv(path, scores.columns.tolist(), rows)
