"""Reading the files of `torch.save`, zip and legacy, without PyTorch.

Both hold a pickle in which each tensor is a view of a numbered storage, and the storages' bytes beside it.
The unpickler knows a fixed list of names and imports nothing, so a file cannot run code.
"""

import collections
import dataclasses
import io
import math
import pickle
import pickletools
import zipfile
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

MAX_TENSOR_VALUES = 2**28
MAX_CHECKPOINT_BYTES = 2**32
_MAX_PICKLE_OBJECTS = 2**22
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C

_STORAGE_DTYPES = {
    "DoubleStorage": "float64",
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "LongStorage": "int64",
    "IntStorage": "int32",
    "ShortStorage": "int16",
    "CharStorage": "int8",
    "ByteStorage": "uint8",
    "BoolStorage": "bool",
}
# Training checkpoints keep scores, arguments and scheduler state beside the weights.
_IGNORED = {
    "_codecs.encode",
    "argparse.Namespace",
    "collections.Counter",
    "numpy.dtype",
    "numpy.ndarray",
    "torch.Size",
    "torch.device",
    *(f"{module}.set" for module in ("builtins", "__builtin__")),
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
}


@dataclasses.dataclass
class _View:
    """A tensor whose storage may not have been read yet."""

    storage: Any
    offset: Any
    shape: Any
    strides: Any


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, dtypes: dict[str, np.dtype]) -> None:
        super().__init__(stream, encoding="latin1")  # for the byte strings of Python 2
        self.dtypes = dtypes

    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set attributes on what it names, so each answer is built-in or made afresh.
        match module, name:
            case "collections", "OrderedDict":
                return collections.OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *arguments: _View(*arguments[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch" | "torch.cuda", _ if name in _STORAGE_DTYPES:
                return name
            case _ if f"{module}.{name}" in _IGNORED:
                return type("Ignored", (), {"__init__": lambda *_: None, "__setstate__": lambda *_: None})
        raise ValueError(f"it names {module}.{name}, which is neither a tensor nor plain data")

    def persistent_load(self, reference: Any) -> str:
        _, kind, key, _, _, *view = reference
        if any(view):
            raise ValueError("it holds views of storages, as PyTorch wrote before 0.4")
        self.dtypes[key] = jnp.dtype(_STORAGE_DTYPES[kind])
        return str(key)


def read_torch(content: bytes) -> Any:
    """The saved object, with arrays for the tensors in its mappings. A damaged file may raise anything."""
    saved, storages = _read_zip(content) if content.startswith(b"PK") else _read_legacy(content)

    def resolve(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: resolve(item) for key, item in value.items()}
        return _tensor(value, storages[value.storage]) if isinstance(value, _View) else value

    return resolve(saved)


def _unpickle(stream: io.BytesIO, dtypes: dict[str, np.dtype]) -> Any:
    # The unpickler allocates whatever a length or an index claims. This dry run allocates nothing.
    start = stream.tell()
    for opcode, argument, _ in pickletools.genops(stream):
        if opcode.name.endswith("PUT") and argument is not None and argument > _MAX_PICKLE_OBJECTS:
            raise ValueError("it claims too many objects")
    stream.seek(start)
    return _Unpickler(stream, dtypes).load()


def _read_zip(content: bytes) -> tuple[Any, dict[str, np.ndarray]]:
    dtypes: dict[str, np.dtype] = {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_CHECKPOINT_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_CHECKPOINT_BYTES} bytes")
        root = archive.namelist()[0].split("/")[0]
        if f"{root}/data.pkl" not in archive.namelist():
            raise ValueError("it is an ordinary zip archive, which must be unpacked first")
        saved = _unpickle(io.BytesIO(archive.read(f"{root}/data.pkl")), dtypes)
        return saved, {key: np.frombuffer(archive.read(f"{root}/data/{key}"), dtypes[key]) for key in dtypes}


def _read_legacy(content: bytes) -> tuple[Any, dict[str, np.ndarray]]:
    dtypes: dict[str, np.dtype] = {}
    stream = io.BytesIO(content)
    if not content.startswith(b"\x80") or _unpickle(stream, dtypes) != _LEGACY_MAGIC:
        raise ValueError("it is neither a PyTorch nor a safetensors file")
    _version, _system, saved, keys = (_unpickle(stream, dtypes) for _ in range(4))
    storages, position = {}, stream.tell()
    for key in keys:
        count = int.from_bytes(content[position : position + 8], "little")
        end = position + 8 + count * dtypes[key].itemsize
        if end > len(content):
            raise ValueError("it ends before its tensors do")
        storages[key] = np.frombuffer(content, dtypes[key], count, position + 8)
        position = end
    return saved, storages


def _tensor(view: _View, storage: np.ndarray) -> np.ndarray:
    if math.prod(map(int, view.shape)) > MAX_TENSOR_VALUES:
        raise ValueError(f"it claims a tensor of more than {MAX_TENSOR_VALUES} values")
    # The constructor refuses a view that reaches outside its buffer.
    strides = [int(stride) * storage.itemsize for stride in view.strides]
    return np.ndarray(view.shape, storage.dtype, storage.view(np.uint8), int(view.offset) * storage.itemsize, strides)
