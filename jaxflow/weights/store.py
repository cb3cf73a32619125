"""The weights on this machine: each set is downloaded, checked and converted to safetensors once."""

import hashlib
import os
import sys
import zipfile
from pathlib import Path

import filelock
import pooch

from jaxflow.errors import InputError, check_choice
from jaxflow.files import cache_folder, replacing
from jaxflow.weights.catalogue import CATALOGUE, WeightSet
from jaxflow.weights.checkpoint import Tensors, read_checkpoint, read_files, write_checkpoint


def load_weights(source: str | os.PathLike[str]) -> Tensors:
    """The tensors of a catalogue name or a path."""
    path = Path(source).expanduser()
    if source in CATALOGUE:
        return read_checkpoint(fetch(str(source)))
    if path.exists():
        return read_checkpoint(path)
    if not path.suffix and len(path.parts) == 1:
        check_choice("weights", str(source), CATALOGUE)
    raise InputError(f"The weights {path} do not exist. Give a file, or a name from `jaxflow weights`.")


def convert(source: str, target: Path) -> int:
    """Write a checkpoint's tensors as safetensors, and return their number."""
    if target.exists():
        raise InputError(f"{target} exists already. Choose another name, or remove it.")
    if not (tensors := load_weights(source)):
        raise InputError(f"{source} holds no tensors at its top or under state_dict. Save the state dict alone.")
    write_checkpoint(target, tensors)
    return len(tensors)


def converted_path(name: str) -> Path:
    if CATALOGUE[name].access == "bundled":
        return Path(__file__).with_name(CATALOGUE[name].files[0])
    return cache_folder() / "weights" / f"{name}.safetensors"


def download_folder() -> Path:
    """Where published files go, whether jaxflow or a person fetches them."""
    return cache_folder() / "downloads"


def fetch(name: str) -> Path:
    """The converted file of a weight set, made now if it is not there yet."""
    check_choice("weights", name, CATALOGUE)
    target = converted_path(name)
    if target.exists():
        return target
    download_folder().mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(download_folder() / ".lock"):  # the jobs of an array start together
        if not target.exists():
            write_checkpoint(target, _obtain(name, CATALOGUE[name]))
    return target


def _obtain(name: str, weight_set: WeightSet) -> Tensors:
    paths = [download_folder() / file for file in weight_set.files]
    missing = [path for path in paths if not path.exists()]
    if missing and weight_set.access == "by hand":
        raise InputError(f"{name} must be downloaded by hand.\n{_instructions(weight_set)}")
    if missing:
        print(f"Downloading {name}. Licence: {weight_set.licence}.", file=sys.stderr)
    try:
        for path in missing:
            _download(weight_set, path)
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"Could not download {name} ({type(error).__name__}).\n{_instructions(weight_set)}") from error
    try:
        digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
        if not digest.startswith(weight_set.sha256):
            cause = f"The checksum of {name} is {digest}, but the published one is {weight_set.sha256}."
            raise InputError(f"{cause}\n{_instructions(weight_set)}")
        return read_files(paths)
    except InputError:
        for path in missing:  # a bad download must not block the next try; what a person put there stays
            path.unlink()
        raise


def _download(weight_set: WeightSet, path: Path) -> None:
    url = weight_set.url.format(file=path.name)
    downloader = pooch.HTTPDownloader(progressbar=len(weight_set.files) == 1, chunk_size=2**18)
    with replacing(path) as draft:
        downloader(url, str(draft), None)
        if weight_set.access == "zip":
            with zipfile.ZipFile(draft) as archive:
                content = archive.read({Path(member).name: member for member in archive.namelist()}[path.name])
            draft.write_bytes(content)


def _instructions(weight_set: WeightSet) -> str:
    first, *others = weight_set.files
    what = f"{first} to {others[-1]} ({len(weight_set.files)} files)" if others else first
    where = weight_set.url.format(file="" if others else first)
    return f"Take {what} from {where}, put it in {download_folder()} and run the command again."
