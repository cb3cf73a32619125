"""jaxflow weights"""

from pathlib import Path
from typing import Any

from tabulate import tabulate

import jaxflow
from jaxflow.errors import InputError, check_choice
from jaxflow.weights.catalogue import CATALOGUE, catalogue_name
from jaxflow.weights.store import convert, converted_path, download_folder, fetch


def run(options: dict[str, Any], action: str = "list", *operands: str) -> object:
    check_choice("action", action, ("list", "download", "convert", "check"))
    if action != "check" and (unused := options.keys() - {"preset"}):
        raise InputError(f"weights {action} has no use for --config.{min(unused)}.")
    match action, operands:
        case "list", names:
            return "\n\n".join(map(_describe, names)) or _list_all()
        case "download", names if names:
            return "\n".join(str(fetch(name)) for name in names)
        case "convert", (source, target):
            return f"Wrote {convert(source, Path(target).expanduser())} tensors to {target}."
        case "check", ():
            return jaxflow.check_weights(**options)
    raise InputError(f"Wrong arguments for `weights {action}`. See `jaxflow weights --help`.")


def _list_all() -> str:
    rows = [
        (entry.networks[-1], name, "ready" if converted_path(name).exists() else source.access, entry.licence)
        for name, entry in CATALOGUE.items()
        for source in [entry.copy or entry]
    ]
    table = tabulate(sorted(rows, key=lambda row: row[0]), ["network", "weights", "download", "licence"])
    return (
        f"{table}\n\nA network's first set is its default. `jaxflow weights list NAME` gives a set's URL and checksum."
    )


def _describe(name: str) -> str:
    check_choice("weights", name := catalogue_name(name), CATALOGUE)
    entry = CATALOGUE[name]
    source = entry.copy or entry
    facts = {
        "weights": name,
        "network": entry.networks[-1],
        "from": source.url.format(file=source.files[0]) or "this package",
        "file": f"{download_folder() / source.files[0]}{' and others' if source.files[1:] else ''}",
        "converted": converted_path(name),
        "licence": entry.licence,
        "Git blob" if source.git_blob else "SHA-256": source.git_blob or source.sha256 or "not known",
    }
    if entry.hub:
        facts["name on the hub"] = entry.hub.name
    if entry.copy:
        facts["authors' file"] = f"{entry.files[0]} from {entry.url}"
    return tabulate(facts.items(), tablefmt="plain", disable_numparse=True)
