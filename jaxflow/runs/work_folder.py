"""A work folder: the results of a command, beside a record of what made them."""

import contextlib
import importlib.metadata
import json
import platform
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import jax

from jaxflow.errors import InputError
from jaxflow.files import write_text

FORMAT_VERSION = 1
_PACKAGES = ("jaxflow-patch", "jax", "jaxlib", "flax", "optax", "numpy", "opencv-python-headless", "pillow")


@contextlib.contextmanager
def claim(folder: Path, command: str, config: Mapping[str, Any], hashes: Mapping[str, str]) -> Iterator[None]:
    """Hold the folder while a command runs, and record it in `<command>.json`.

    A folder in which the command has finished with another config or other input hashes is refused.
    """
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{command}.json"
    record = {
        "format_version": FORMAT_VERSION,
        "config": json.loads(json.dumps(dict(config))),  # as it will read back
        "sha256": dict(hashes),
        "versions": {"python": platform.python_version()} | {p: importlib.metadata.version(p) for p in _PACKAGES},
        "devices": [device.device_kind for device in jax.devices()],
    }
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(f"{folder} is in use by another run. Wait for it, or choose another --workdir.") from error
    with lock:
        if not _has_finished(path, record):
            write_text(path, json.dumps(record | {"finished": False}, indent=2))
        yield
        write_text(path, json.dumps(record | {"finished": True}, indent=2))


def _has_finished(path: Path, record: Mapping[str, Any]) -> bool:
    if not path.exists():
        return False
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path.parent} was written by a newer jaxflow. Upgrade, or choose another --workdir.")
        before, now = ({**r["config"], **{f"{k} hash": v for k, v in r["sha256"].items()}} for r in (stored, record))
        finished = bool(stored["finished"])
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a record of jaxflow's. Choose another --workdir.") from error
    for name in now if finished else ():
        if before.get(name, now[name]) != now[name]:  # a field added since then cannot differ
            raise InputError(
                f"{path.parent} holds the results of another configuration: {name} was {before[name]!r}, "
                f"not {now[name]!r}.\nChoose another --workdir."
            )
    return finished
