"""A work folder's report: the page, and beside it the tables as CSV and LaTeX and the figures as PNG and PDF."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from jaxflow import defaults
from jaxflow.evaluation.scoring import MEASURES
from jaxflow.files import write_csv, write_text
from jaxflow.report.audit import audit_exhibits, audit_notes, audit_summaries
from jaxflow.report.gallery import exhibits
from jaxflow.report.labels import column_fields, show, values_of
from jaxflow.report.page import write_page
from jaxflow.report.plots import save_figure
from jaxflow.report.series import series_of
from jaxflow.report.summary import LEGEND, settings_summary, summaries
from jaxflow.report.tables import Table
from jaxflow.runs.results import Entry, Results


def write_report(folder: Path, results: Results) -> tuple[list[Table], list[str]]:
    """Returns the main tables, and an audit's findings in words."""
    series = series_of(results.entries)
    found, figures, findings = list(summaries(series)), exhibits(results, series), []
    if audit := results.audit:
        found, findings = audit_summaries(audit, series) + found, audit_notes(audit)
        figures = itertools.chain(audit_exhibits(audit, results), figures)
    runs = [settings_summary(results.candidates)] if results.candidates else []
    _write_scores(folder / "results.csv", results.entries)
    for name, table, header, records in (*found, *runs):
        write_csv(folder / "tables" / f"{name}.csv", header, records)
        write_text(folder / "tables" / f"{name}.tex", table.latex())
    pictures = {}
    for name, caption, figure in figures:
        pictures[caption] = folder / "figures" / f"{name}.png"
        for suffix in (".png", ".pdf"):
            save_figure(pictures[caption].with_suffix(suffix), figure)

    def listed(name: str) -> list[str]:
        return list(dict.fromkeys(show(entry.setup[name]) for entry in results.entries if name in entry.setup))

    kinds = dict.fromkeys(data.partition(":")[0] for data in listed("eval_data"))
    protocols = [f"Protocol {name} is that of {defaults.PROTOCOLS[name]}." for name in listed("protocol")]
    names = dict.fromkeys(name for one in series for name in one.setup if show(one.setup[name]))
    setup = Table("The setup of the scoring", ["field", "values"], [(name, ", ".join(listed(name))) for name in names])
    tables = [summary.table for summary in found]
    title = f"{', '.join(listed('network'))} on {', '.join(kinds)}"
    write_page(
        folder / "report.html",
        title,
        [*findings, LEGEND, *protocols],
        tables,
        pictures,
        [*(r.table for r in runs), setup],
    )
    tables += [summary.table for summary in runs if any(c.strength or c.fault for c in results.candidates)]
    return tables, findings


def _write_scores(path: Path, entries: Sequence[Entry]) -> None:
    names = column_fields([entry.setup for entry in entries], ["protocol", "network", "defense"])
    rows = (
        [example, *values_of(entry.setup, names), entry.patch, (entry.origin or {}).get("seed"), *values]
        for entry in entries
        for example, *values in zip(entry.examples, *(entry.measures[name] for name in MEASURES), strict=True)
    )
    write_csv(path, ["example", *names, "patch", "patch_seed", *MEASURES], rows)
