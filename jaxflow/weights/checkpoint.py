"""Checkpoints as flat mappings from published keys to arrays."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from jaxflow.errors import InputError, one_line
from jaxflow.files import replacing
from jaxflow.weights.catalogue import SPYNET_SETS
from jaxflow.weights.torch_format import MAX_CHECKPOINT_BYTES, read_torch

type Tensors = dict[str, np.ndarray]

FORMAT_VERSION = "1"
USUAL_KEYS = ("state_dict", "model_state_dict", "model")  # under which a training checkpoint keeps its weights
_WRAPPER_NAMES = re.compile(r"(?<![^.])(module|_orig_mod)\.")  # from DataParallel and torch.compile, at any depth


def read_checkpoint(path: Path) -> Tensors:
    """Read a PyTorch or safetensors file, or a folder with a file per tensor, as SpyNet is published."""
    if not path.is_dir():
        return read_files([path])
    files = {name: sorted(path.glob(f"modelL?_{letter}-*.pth.tar")) for letter, (name, _) in SPYNET_SETS.items()}
    if not (sets := {name: read_files(paths) for name, paths in files.items() if paths}):
        raise InputError(f"{path} is a folder without SpyNet's tensor files. Name the checkpoint file itself.")
    return unwrap(sets)


def read_files(paths: Iterable[Path]) -> Tensors:
    tensors: Tensors = {}
    for path in paths:
        saved = _read(path)
        tensors |= unwrap(saved if isinstance(saved, Mapping) else {path.name.split(".")[0]: saved})
    return tensors


def unwrap(saved: Mapping[Any, Any]) -> Tensors:
    """The tensors under dotted keys, without the names that PyTorch's wrappers add.

    Where one inner mapping holds all the weights, they are taken out of it. Several keep their keys as prefixes.
    """
    inner = {key: dict(_flattened(value)) for key, value in saved.items() if isinstance(value, Mapping)}
    holders = [key for key, tensors in inner.items() if any(tensor.ndim for tensor in tensors.values())]
    loose = any(np.ndim(value) for value in saved.values() if hasattr(value, "shape"))
    if len(holders) == 1 and (holders[0] in USUAL_KEYS or not loose):
        return unwrap(saved[holders[0]])
    tensors = dict(_flattened(saved))
    plain = {_WRAPPER_NAMES.sub("", key): tensor for key, tensor in tensors.items()}
    return plain if len(plain) == len(tensors) else tensors


def _flattened(saved: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for key, value in saved.items():
        if isinstance(value, Mapping) and isinstance(key, str):  # an optimizer numbers its state
            yield from _flattened(value, f"{prefix}{key}.")
        elif hasattr(value, "shape"):
            yield f"{prefix}{key}", np.asarray(value)


def write_checkpoint(path: Path, tensors: Tensors) -> None:
    """Write safetensors with the published keys and layout."""
    contiguous = {key: np.asarray(value, order="C") for key, value in tensors.items()}
    with replacing(path) as draft:
        draft.write_bytes(safetensors.numpy.save(contiguous, {"jaxflow_format": FORMAT_VERSION}))


def _read(path: Path) -> Any:
    if path.stat().st_size > MAX_CHECKPOINT_BYTES:
        raise InputError(f"{path} is larger than {MAX_CHECKPOINT_BYTES >> 30} GiB, the limit for a checkpoint.")
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    try:
        return safetensors.numpy.load_file(path) if is_safetensors else read_torch(path.read_bytes())
    except Exception as error:  # Unpickling damaged bytes can raise any type.
        raise InputError(
            f"Cannot read the checkpoint {path}: {one_line(error)}.\n"
            "If it is damaged or cut short, download it again; otherwise save its state dict alone."
        ) from error
