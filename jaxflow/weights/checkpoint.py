"""Checkpoints as flat mappings from published keys to arrays."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy

from jaxflow.errors import InputError, one_line
from jaxflow.files import replacing
from jaxflow.weights.torch_format import MAX_CHECKPOINT_BYTES, read_torch

Tensors: TypeAlias = dict[str, np.ndarray]

FORMAT_VERSION = "1"
_WRAPPERS = ("state_dict", "model_state_dict", "model")


def read_checkpoint(path: Path) -> Tensors:
    """Read a PyTorch or safetensors file, or a folder with a file per tensor, as SpyNet is published."""
    if not path.is_dir():
        return read_files([path])
    if files := sorted(path.glob("[!.]*-*.pth.tar")):
        return read_files(files)
    raise InputError(f"{path} is a folder without SpyNet's tensor files. Name the checkpoint file itself.")


def read_files(paths: Iterable[Path]) -> Tensors:
    tensors: Tensors = {}
    for path in paths:
        saved = _read(path)
        tensors |= unwrap(saved if isinstance(saved, Mapping) else {path.name.split(".")[0]: saved})
    return tensors


def unwrap(saved: Mapping[Any, Any]) -> Tensors:
    """The weights alone: out of a training checkpoint, and without the `module.` of `DataParallel`."""
    saved = next((saved[key] for key in _WRAPPERS if isinstance(saved.get(key), Mapping)), saved)
    return {
        str(key).removeprefix("module."): np.asarray(value) for key, value in saved.items() if hasattr(value, "shape")
    }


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
