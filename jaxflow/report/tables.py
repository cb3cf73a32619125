"""Results as tables: for the terminal, for the page and as CSV."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

from jaxflow.evaluation.scoring import NO_PATCH, Evaluation
from jaxflow.files import write_text

Cell = str | int | float | None
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def format(self, style: str = "simple") -> str:
        """The table without its title, in one of tabulate's styles. "html" escapes every cell."""
        cells = [[f"{cell:.3f}" if isinstance(cell, float) else cell for cell in row] for row in self.rows]
        align = ["left"] + ["right"] * (len(self.header) - 1)
        return str(tabulate(cells, self.header, style, disable_numparse=True, colalign=align, missingval="-"))

    def __str__(self) -> str:
        return f"{self.title}\n{self.format()}"


def summary_tables(evaluation: Evaluation) -> list[Table]:
    """Quality by defense, and robustness by patch and defense. A table without any value is left out."""
    examples, defenses, patches = (
        list(dict.fromkeys(c)) for c in zip(*(s[:3] for s in evaluation.scores), strict=True)
    )
    labelled = {score.example for score in evaluation.scores if score.quality_epe is not None}
    tables = []
    if labelled:
        measures = {"EPE (px)": "quality_epe", "outliers (%)": "outlier_percent"}
        rows = [[label, *(evaluation.mean(m, d, patches[0]) for d in defenses)] for label, m in measures.items()]
        title = f"Quality: error of the clean flow against ground truth, mean of {_pairs(len(labelled))}"
        tables.append(Table(title, ["defense", *defenses], rows))
    if patches != [NO_PATCH]:
        rows = [[patch, *(evaluation.mean("robustness_epe", d, patch) for d in defenses)] for patch in patches]
        title = f"Robustness: px by which the patch moves the flow outside itself, mean of {_pairs(len(examples))}"
        tables.append(Table(title, ["patch \\ defense", *defenses], rows))
    return tables


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Missing values are empty. Text that a spreadsheet would run as a formula gets an apostrophe."""

    def as_text(cell: Cell) -> Cell:
        if isinstance(cell, float):
            return f"{cell:.7g}"
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell

    text = io.StringIO()
    csv.writer(text).writerows([header, *(map(as_text, row) for row in rows)])
    write_text(path, text.getvalue())


def _pairs(count: int) -> str:
    return "1 pair" if count == 1 else f"{count} pairs"
