"""One HTML page that needs no other file."""

import base64
import html
from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxflow.files import write_text
from jaxflow.report.tables import Table

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 90rem; margin: 2rem auto; padding: 0 1rem; }
h2 { font-size: 1rem; margin-top: 2rem; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem .9rem; border-bottom: 1px solid #ccc; }
img { max-width: 100%; }
"""


def write_page(path: Path, title: str, tables: Sequence[Table], pictures: Mapping[str, Path]) -> None:
    """`pictures` are PNG files by their captions."""
    sections = [(table.title, table.format("html")) for table in tables]
    for caption, picture in pictures.items():
        encoded = base64.b64encode(picture.read_bytes()).decode()
        sections.append((caption, f'<img alt="{html.escape(caption)}" src="data:image/png;base64,{encoded}">'))
    body = "\n".join(f"<h2>{html.escape(heading)}</h2>\n{content}" for heading, content in sections)
    write_text(
        path,
        f'<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<title>{html.escape(title)}</title>\n'
        f"<style>{_STYLE}</style>\n<h1>{html.escape(title)}</h1>\n{body}\n</html>\n",
    )
