"""The weights on this machine: each set is downloaded, checked and converted to safetensors once."""

import hashlib
import os
import re
import shutil
import sys
import zipfile
import zlib
from pathlib import Path

import filelock
import pooch

from jaxflow.errors import InputError, check_choice, download_failure
from jaxflow.files import cache_folder, replacing
from jaxflow.weights.catalogue import CATALOGUE, HUB_FILE, HUB_PUBLISHER, HubModel, WeightSet, catalogue_name
from jaxflow.weights.checkpoint import Tensors, read_checkpoint, read_files, write_checkpoint


def split_choices(source: str | os.PathLike[str]) -> tuple[str, dict[str, str]]:
    """A catalogue name or a path, and the choices that follow it, as in `model.pth#prefix=ema`."""
    text, choices = os.fspath(source), {}
    while not Path(text).expanduser().exists() and (found := re.fullmatch(r"(.+)#(\w+)=([^#]+)", text)):
        text, choice, choices[found[2]] = found.groups()
        check_choice("choice of weights", choice, ("prefix", "channel_order"))
    return text, choices


def load_weights(source: str | os.PathLike[str]) -> Tensors:
    """The tensors of a catalogue name, of a path, or of one of SEA-RAFT's models on the Hugging Face hub."""
    path = Path(source).expanduser()
    if source in CATALOGUE:
        return read_checkpoint(fetch(str(source)))
    if path.exists():
        return read_checkpoint(path / HUB_FILE if (path / HUB_FILE).is_file() else path)
    if (name := catalogue_name(str(source))) in CATALOGUE:
        return read_checkpoint(fetch(name))
    # Only that publisher's names, so that a mistyped path is not sent to the hub.
    if re.fullmatch(rf"{HUB_PUBLISHER}/[\w-]+", name):
        remedy = f"Check the name, or give the path of its {HUB_FILE}."
        return read_checkpoint(_from_hub(HubModel(name), remedy))
    if not path.suffix and len(path.parts) == 1:
        check_choice("weights", str(source), CATALOGUE)
    raise InputError(f"The weights {path} do not exist. Give a file, or a name from `jaxflow weights`.")


def convert(source: str, target: Path) -> int:
    """Write a checkpoint's tensors as safetensors, and return their number."""
    if target.exists():
        raise InputError(f"{target} exists already. Choose another name, or remove it.")
    if not (tensors := load_weights(source)):
        raise InputError(f"{source} holds no tensors under names. Save the model's state dict.")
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
    check_choice("weights", name := catalogue_name(name), CATALOGUE)
    target = converted_path(name)
    if target.exists():
        return target
    download_folder().mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(download_folder() / ".lock"):  # the jobs of an array start together
        if not target.exists():
            write_checkpoint(target, _obtain(name, CATALOGUE[name]))
    return target


def _obtain(name: str, weight_set: WeightSet) -> Tensors:
    """The authors' own files if they are here or can be downloaded, and else the republished copy."""
    at_hand = all((download_folder() / file).exists() for file in weight_set.files)
    source = weight_set if at_hand else weight_set.copy or weight_set
    paths = [download_folder() / file for file in source.files]
    missing = [path for path in paths if not path.exists()]
    if missing and source.access == "by hand":
        raise InputError(f"{name} must be downloaded by hand.\n{_instructions(source)}")
    if missing:
        print(f"Downloading {name} from {_address(source)}. Licence: {weight_set.licence}.", file=sys.stderr)
    try:
        for path in missing:
            _download(source, path)
    except (OSError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        remedy = _instructions(source, *([] if source is weight_set else [weight_set]))
        raise InputError(f"Could not download {name}: {_cause(error)}.\n{remedy}") from error
    try:
        _verify(name, source, b"".join(path.read_bytes() for path in paths))
        return read_files(paths)
    except InputError:
        for path in missing:  # a bad download must not block the next try; what a person put there stays
            path.unlink()
        raise


def _verify(name: str, source: WeightSet, content: bytes) -> None:
    if source.git_blob:
        digest = hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()
    else:
        digest = hashlib.sha256(content).hexdigest()
    if not digest.startswith(wanted := source.git_blob or source.sha256):
        raise InputError(f"The checksum of {name} is {digest}, but it should be {wanted}.\n{_instructions(source)}")


def _cause(error: BaseException) -> str:
    if isinstance(error, zipfile.BadZipFile | zlib.error):
        return "the server sent something other than a whole zip archive"
    if isinstance(error, KeyError):
        return f"the archive does not hold {error.args[0]}"
    return download_failure(error)


def _download(weight_set: WeightSet, path: Path) -> None:
    url = weight_set.url.format(file=path.name)
    downloader = pooch.HTTPDownloader(progressbar=len(weight_set.files) == 1, chunk_size=2**18)
    with replacing(path) as draft:
        if weight_set.hub:
            shutil.copyfile(_from_hub(weight_set.hub, _instructions(weight_set)), draft)
        else:
            downloader(url, str(draft), None)
        if weight_set.access == "zip":
            with zipfile.ZipFile(draft) as archive:
                content = archive.read({Path(member).name: member for member in archive.namelist()}[path.name])
            draft.write_bytes(content)


def _from_hub(model: HubModel, remedy: str) -> Path:
    """A model's file in the hub's own cache. Its client follows the user's HF_* settings, such as a mirror."""
    import huggingface_hub  # here, since few commands need it

    try:
        return Path(huggingface_hub.hf_hub_download(model.name, HUB_FILE, revision=model.commit))
    except Exception as error:  # The client's errors and those of its two transports share no other base.
        # It reports most refusals as a file that its cache lacks, with the server's answer as the cause.
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        cause = f"the hub answered {response.status_code} {response.reason_phrase}" if response else _cause(error)
        raise InputError(f"Could not download {model.name}: {cause.rstrip('. ')}.\n{remedy}") from error


def _address(source: WeightSet) -> str:
    return source.url.format(file="" if source.files[1:] else source.files[0])


def _instructions(*sources: WeightSet) -> str:
    def offer(source: WeightSet) -> str:
        first, *others = source.files
        what = f"{first} to {others[-1]} ({len(source.files)} files)" if others else first
        return f"{what} from {_address(source)}" + (f" (rename {HUB_FILE})" if source.hub else "")

    return f"Take {' or '.join(map(offer, sources))}, put it in {download_folder()} and run the command again."
