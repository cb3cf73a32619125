"""Putting results into a folder without replacing any file that jaxflow did not write."""

import contextlib
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from jaxflow.errors import InputError
from jaxflow.files import replacing
from jaxflow.runs.records import read_record

ATTACK_FILES = ("patch.png", "loss.csv", "loss.png", "attack.png")
HARDENING_FILES = ("weights.safetensors", "hardening_loss.csv")
FLOW_FILES = ("flow/**/[!.]*", "colour/**/[!.]*")
REPORT_FILES = (
    *("results.json", "views.npz", "results.csv", "report.html", "verdict.json", "patches/*.png"),
    *("tables/*.csv", "tables/*.tex", "figures/*.png", "figures/*.pdf", "clips/*.mp4"),
)

_LIST = ".written"


class Outputs:
    """A folder, whose file `.written` lists a hash of the name and content of each result that jaxflow put there."""

    def __init__(self, folder: Path) -> None:
        self.folder, listed = folder, (folder / _LIST).exists()
        self._written = set((folder / _LIST).read_text("latin-1").split() if listed else ())
        if not listed:
            self.enter(self._unlisted_results())

    def begin(self) -> None:
        """Start the list, so that a command's record no longer vouches for files that appear from now on."""
        (self.folder / _LIST).touch()

    def matching(self, patterns: Iterable[str]) -> list[Path]:
        return sorted(path for pattern in patterns for path in self.folder.glob(pattern) if path.is_file())

    def check(self, paths: Iterable[Path]) -> None:
        """Refuse to replace a file that is not as jaxflow left it."""
        for path in paths:
            if path.is_dir() or (path.exists() and _stamp(path, self.folder) not in self._written):
                raise InputError(
                    f"{path} is not a file that jaxflow wrote, or has been changed since, and it lies where results "
                    "go.\nMove it away, or choose another --workdir."
                )

    def enter(self, paths: Iterable[Path], root: Path | None = None) -> None:
        """List files as jaxflow's, by their names below `root`."""
        if stamps := {_stamp(path, root or self.folder) for path in paths} - self._written:
            with (self.folder / _LIST).open("a") as file:
                file.write("".join(f"\n{stamp}" for stamp in stamps))  # A line that was cut short spoils no other.
            self._written |= stamps

    @contextlib.contextmanager
    def adding(self) -> Iterator[Path]:
        """Yield an empty folder to write into. Its files move here, unless one of them would replace another's."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder, prefix=".draft-") as name:
            drafts = self.folder / Path(name).name
            try:
                yield drafts
            except InputError as error:
                raise InputError(str(error).replace(str(drafts), str(self.folder))) from error
            places = {file: self.folder / file.relative_to(drafts) for file in drafts.rglob("*") if file.is_file()}
            self.enter(places, drafts)  # first, so that a run which is killed here leaves no unlisted file
            self.check(places.values())
            for file, place in places.items():
                with replacing(place) as draft:
                    shutil.move(file, draft)

    def _unlisted_results(self) -> Iterator[Path]:
        """Earlier releases kept no list, so there a command's record vouches for its files."""
        for name, patterns in {"attack": ATTACK_FILES, "flow": FLOW_FILES, "results": REPORT_FILES}.items():
            with contextlib.suppress(InputError, FileNotFoundError):
                if read_record(self.folder / f"{name}.json").get("finished", True) or name == "flow":
                    yield from self.matching(patterns)


def _stamp(path: Path, root: Path) -> str:
    named = hashlib.sha256(os.fsencode(path.relative_to(root).as_posix()) + b"\0")
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: named).hexdigest()
