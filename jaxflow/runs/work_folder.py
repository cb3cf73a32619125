"""A work folder: the results of a command, beside a record of what made them."""

import contextlib
import importlib.metadata
import json
import platform
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import jax

from jaxflow.descriptions.names import OPTIONS
from jaxflow.errors import InputError
from jaxflow.runs.cluster import announce_devices
from jaxflow.runs.outputs import ATTACK_FILES, FLOW_FILES, HARDENING_FILES, REPORT_FILES, Outputs
from jaxflow.runs.records import read_record, write_record

_PACKAGES = ("jaxflow-patch", "jax", "jaxlib", "flax", "optax", "numpy", "opencv-python-headless", "pillow")
_SCORING_COMMANDS = ("audit", "demo", "evaluate", "sweep")  # their files have the same names
_FILES = {"attack": ATTACK_FILES, "flow": FLOW_FILES, "harden": HARDENING_FILES}
_FORMAT1_DEFAULTS = (("coarse_pose", False), ("precision", "float32"))  # those that have changed since


@contextlib.contextmanager
def claim(
    folder: Path,
    command: str,
    config: Mapping[str, Any],
    hashes: Mapping[str, str],
    shard: Any = None,
    files: Collection[Path] | None = None,
) -> Iterator[Callable[[Callable[[Path], None]], None]]:
    """Hold the folder while a command, or one shard of it, runs; and record it in `<command>.json`.

    Yields `finish`, which calls a function that writes the results into the folder,
    and then marks the record as finished. A folder that has finished with other options or inputs is refused.
    So is one with other files where the results go. Those are `files`, if the command knows their names by now.
    """
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{command}.json"
    record = {
        "config": json.loads(json.dumps(dict(config))),  # as it will read back
        "sha256": dict(hashes),
        "versions": _versions(),
        "devices": [device.device_kind for device in jax.devices()],
    }
    writing = filelock.FileLock(folder / ".lock-results")

    def finish(write: Callable[[Path], None]) -> None:
        with writing:
            _has_finished(path, record)
            write(folder)
            write_record(path, record | {"finished": True}, indent=2)

    try:
        lock = filelock.FileLock(folder / ".lock-{}-of-{}".format(*shard or (0, 1))).acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(f"{folder} is in use by another run. Wait for it, or choose another --workdir.") from error
    with lock:
        with writing:
            finished = _has_finished(path, record)
            if not finished or files is not None:
                _check_room(path, files)
            if not finished:
                write_record(path, record | {"finished": False}, indent=2)
        announce_devices(shard)
        yield finish


def _versions() -> dict[str, str]:
    """Of those that are installed. A clone runs without being so, and OpenCV has several names."""
    installed = {name: one.version for name in _PACKAGES for one in importlib.metadata.distributions(name=name)}
    return {"python": platform.python_version()} | installed


def _check_room(record: Path, files: Collection[Path] | None) -> None:
    """Files may lie where the results go only if an earlier start of this command wrote them, and will again."""
    outputs = Outputs(record.parent)
    present = outputs.matching(_FILES.get(record.stem, REPORT_FILES))
    outputs.check(present)
    for path in present:
        if not record.exists() or (files is not None and path not in files):
            raise InputError(f"{path} is the result of another run. Move it away, or choose another --workdir.")
    outputs.begin()


def _has_finished(path: Path, record: Mapping[str, Any]) -> bool:
    for other in _SCORING_COMMANDS if path.stem in _SCORING_COMMANDS else ():
        if other != path.stem and path.with_stem(other).exists() and read_record(path.with_stem(other)).get("finished"):
            raise InputError(f"{path.parent} holds the results of `jaxflow {other}`. Choose another --workdir.")
    stored = read_record(path) if path.exists() else {}
    if not stored.get("finished"):
        return False
    if stored["format_version"] == 1:  # Its hashes were taken otherwise.
        config = {name: value for name, value in stored["config"].items() if (name, value) not in _FORMAT1_DEFAULTS}
        stored = {"config": config, "sha256": {}}
    before, now = (_compared(one) for one in (stored, record))
    for name in now:
        if before.get(name, now[name]) != now[name]:  # a field added since then cannot differ
            was, wanted = (repr(values[name])[:200] for values in (before, now))
            raise InputError(
                f"{path.parent} holds the results of another configuration: {name} was {was}, not {wanted}.\n"
                "Choose another --workdir."
            )
    return True


def _compared(record: Mapping[str, Any]) -> dict[str, Any]:
    """An option that is unset counts as its default."""
    config = {n: OPTIONS[n].default if v is None and n in OPTIONS else v for n, v in record["config"].items()}
    return json.loads(json.dumps(config)) | {f"{name} hash": value for name, value in record["sha256"].items()}
