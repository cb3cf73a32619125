"""The JSON files of work folders and stores. Each carries the format version."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxflow.descriptions.names import DEFENSE_OPTIONS, OPTIONS
from jaxflow.errors import InputError
from jaxflow.files import write_text

FORMAT_VERSION = 2


def write_record(path: Path, record: Mapping[str, Any], indent: int | None = None) -> None:
    write_text(path, json.dumps({"format_version": FORMAT_VERSION, **record}, indent=indent))


@contextlib.contextmanager
def reading(path: Path, remedy: str) -> Iterator[None]:
    """Around reading a stored file, which a copy may have cut short or an editor changed."""
    try:
        yield
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # zip, zlib, NumPy and JSON each have types of their own
        raise InputError(f"{path} is damaged, or is not a record of jaxflow's. {remedy}") from error


def read_record(path: Path) -> dict[str, Any]:
    with reading(path, "Move it away, or choose another folder."):
        record = json.loads(path.read_bytes())
        newer = record["format_version"] > FORMAT_VERSION
    if newer:
        raise InputError(f"{path} was written by a newer jaxflow. Upgrade, or choose another folder.")
    return record


def upgraded(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Fields as a record of any version holds them. Version 1 left some unset, where later ones have the default."""
    unset = [name for name in fields if fields[name] is None and name in OPTIONS.keys() - DEFENSE_OPTIONS]
    return {**fields, **{name: OPTIONS[name].default for name in unset}}
