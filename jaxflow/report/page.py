"""One HTML page that needs no other file."""

import base64
import html
from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxflow.files import write_text
from jaxflow.report.tables import Table

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 90rem; margin: 2rem auto; padding: 0 1rem; }
h1, h2, p { overflow-wrap: anywhere; }
h1 { font-size: 1.5rem; }
h2 { font-size: 1rem; margin-top: 2rem; }
.table { overflow: auto; max-height: 40rem; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap; }
th, td { padding: .2rem .9rem; border-bottom: 1px solid #ccc; text-align: left; }
th { position: sticky; top: 0; background: #f4f4f4; }
img { max-width: 100%; }
"""


def write_page(
    path: Path,
    title: str,
    notes: Sequence[str],
    tables: Sequence[Table],
    pictures: Mapping[str, Path],
    appendix: Sequence[Table] = (),
) -> None:
    """`pictures` are PNG files by their captions."""
    parts = [
        f'<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<title>{html.escape(title)}</title>',
        f'<meta name="viewport" content="width=device-width">\n<style>{_STYLE}</style>\n<h1>{html.escape(title)}</h1>',
        *(f"<p>{html.escape(note)}</p>" for note in notes),
        *map(_table, tables),
        *(_picture(caption, picture) for caption, picture in pictures.items()),
        *map(_table, appendix),
    ]
    write_text(path, "\n".join([*parts, "</html>\n"]))


def _table(table: Table) -> str:
    return f'<h2>{html.escape(table.title)}</h2>\n<div class="table">{table.format("html")}</div>'


def _picture(caption: str, path: Path) -> str:
    caption, encoded = html.escape(caption), base64.b64encode(path.read_bytes()).decode()
    return f'<h2>{caption}</h2>\n<img alt="{caption}" src="data:image/png;base64,{encoded}">'
