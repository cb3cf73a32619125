"""The JSON files of work folders and stores. Each carries the format version."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxflow.errors import InputError
from jaxflow.files import write_text

FORMAT_VERSION = 1


def write_record(path: Path, record: Mapping[str, Any], indent: int | None = None) -> None:
    write_text(path, json.dumps({"format_version": FORMAT_VERSION, **record}, indent=indent))


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        newer = record["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a record of jaxflow's. Move it away, or choose another folder.") from error
    if newer:
        raise InputError(f"{path} was written by a newer jaxflow. Upgrade, or choose another folder.")
    return record
