"""A table of text: for the terminal, the page and LaTeX."""

from collections.abc import Sequence
from typing import NamedTuple

from tabulate import tabulate


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def format(self, style: str = "simple") -> str:
        """The table without its title, in one of tabulate's styles. Those for HTML and LaTeX escape every cell."""
        return str(tabulate(self.rows, self.header, style, disable_numparse=True))

    def latex(self) -> str:
        # After the \\ that ends a row, LaTeX would take a bracket or a star for an argument.
        body = self.format("latex_booktabs").replace("\\\\\n [", "\\\\\n {}[").replace("\\\\\n *", "\\\\\n {}*")
        return f"% {' '.join(self.title.split())}\n{body}\n"

    def __str__(self) -> str:
        return f"{self.title}\n{self.format()}"
