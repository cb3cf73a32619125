"""Where jaxflow keeps files of its own, and how it writes one."""

import contextlib
import csv
import itertools
import os
import site
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pooch

_INSTALLED = (Path(__file__).parent, sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def cache_folder() -> Path:
    """The home of downloaded weights and compiled programs."""
    return Path(os.environ.get("JAXFLOW_CACHE") or pooch.os_cache("jaxflow")).expanduser()


def is_users(file: str | None) -> bool:
    """Whether a file is neither Python's, nor an installed package's, nor jaxflow's."""
    return bool(file) and not any(Path(str(file)).is_relative_to(str(folder)) for folder in _INSTALLED)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write; it takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as folder:
        draft = Path(folder, path.name)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())  # or a machine that is switched off may keep the name without the content
        draft.replace(path)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, "utf-8", errors="backslashreplace", newline="")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Missing values are empty. Text that a spreadsheet would run as a formula gets an apostrophe."""

    def as_text(cell: object) -> object:
        if isinstance(cell, float):
            return f"{cell:.7g}"
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell

    with replacing(path) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows(map(as_text, row) for row in itertools.chain([header], rows))
