"""Where jaxflow keeps files of its own, and how it replaces one."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pooch


def cache_folder() -> Path:
    """The home of downloaded weights and compiled programs."""
    return Path(os.environ.get("JAXFLOW_CACHE") or pooch.os_cache("jaxflow")).expanduser()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write; it takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as folder:
        draft = Path(folder, path.name)
        yield draft
        draft.replace(path)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, "utf-8", errors="backslashreplace", newline="")
