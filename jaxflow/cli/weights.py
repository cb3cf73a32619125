"""jaxflow weights"""

from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict
from tabulate import tabulate

from jaxflow.cli import assemble
from jaxflow.cli.config import is_outside
from jaxflow.defenses import Pipeline
from jaxflow.errors import InputError, check_choice
from jaxflow.evaluation import evaluate
from jaxflow.evaluation.scoring import NO_PATCH
from jaxflow.report.tables import Table
from jaxflow.weights.catalogue import CATALOGUE, default_weights, identify
from jaxflow.weights.checkpoint import write_checkpoint
from jaxflow.weights.store import converted_path, download_folder, fetch, load_weights


def run(config: ConfigDict, workdir: Path, action: str = "list", *operands: str) -> None:
    check_choice("action", action, ("list", "download", "convert", "check"))
    match action, operands:
        case "list", ():
            _list_all()
        case "list", names:
            _describe(names)
        case "download", names if names:
            for name in names:
                print(fetch(name))
        case "convert", (source, target):
            _convert(source, Path(target).expanduser())
        case "check", ():
            _check(config)
        case _:
            raise InputError(f"Wrong arguments for `weights {action}`. See `jaxflow weights --help`.")


def _list_all() -> None:
    rows = [
        (entry.networks[-1], name, "ready" if converted_path(name).exists() else entry.access, entry.licence)
        for name, entry in CATALOGUE.items()
    ]
    print(tabulate(sorted(rows, key=lambda row: row[0]), ["network", "weights", "download", "licence"]))
    print("\nA network's first set is its default. `jaxflow weights list NAME` gives a set's URL and checksum.")


def _describe(names: Sequence[str]) -> None:
    for name in names:
        check_choice("weights", name, CATALOGUE)
        entry = CATALOGUE[name]
        facts = {
            "weights": name,
            "network": entry.networks[-1],
            "from": entry.url.format(file=entry.files[0]) or "this package",
            "file": f"{download_folder() / entry.files[0]}{' and others' if entry.files[1:] else ''}",
            "converted": converted_path(name),
            "licence": entry.licence,
            "SHA-256": entry.sha256 or "not known",
        }
        print(tabulate(facts.items(), tablefmt="plain", disable_numparse=True), end="\n\n")


def _convert(source: str, target: Path) -> None:
    if target.exists():
        raise InputError(f"{target} exists already. Choose another name, or remove it.")
    tensors = load_weights(source)
    if not tensors:
        raise InputError(f"{source} holds no tensors at its top or under state_dict. Save the state dict alone.")
    write_checkpoint(target, tensors)
    print(f"Wrote {len(tensors)} tensors to {target}.")


def _check(config: ConfigDict) -> None:
    network = assemble.network_from(config)
    dataset = assemble.dataset_from(config, "eval_data", Pipeline(network).frame_count)
    evaluation = evaluate({"none": Pipeline(network)}, {}, dataset, progress=True)
    count = sum(score.quality_epe is not None for score in evaluation.scores)
    if not count:
        raise InputError(f"{config.eval_data} has no ground truth. Give kitti2015:DIR with its flow_occ folder.")
    measured = evaluation.mean("quality_epe", "none", NO_PATCH)
    rows = [[f"measured on {count} pairs of {config.eval_data}", f"{measured:.3f}"]]
    entry = None if is_outside(config.network) else identify(config.weights or default_weights(config.network))
    if entry and entry.published:
        rows.append([f"published for all 200 of KITTI 2015 ({entry.published.source})", f"{entry.published.epe:.2f}"])
    else:
        rows.append(["no figure is known to be published for these weights", "-"])
    print(Table(f"{config.network}, convention {config.convention}", ["", "EPE (px)"], rows))
