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
_MAX_PICKLE_STEPS, _MAX_TUPLE_VALUES = 2**21, 2**12
_MAX_GROWTH = 100  # of a file, by compression or by tensors that share their storage
_ENTRY_BYTES = 100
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
    """The saved tensor, or mappings of them with None for all else. A damaged file may raise anything."""
    saved, storages = _read_zip(content) if content.startswith(b"PK") else _read_legacy(content)

    room = _most_bytes(content)

    def resolve(value: Any, depth: int) -> Any:
        nonlocal room
        tensor = _tensor(value, storages[value.storage]) if isinstance(value, _View) else None
        room -= _ENTRY_BYTES + (0 if tensor is None else tensor.nbytes)
        if room < 0:
            raise ValueError("it claims far more values than it stores")
        if isinstance(value, Mapping) and depth:
            return {key: resolve(item, depth - 1) for key, item in value.items() if isinstance(key, str)}
        return tensor

    return resolve(saved, depth=2)  # a state dict, or one within a training checkpoint


def _most_bytes(content: bytes) -> int:
    return min(_MAX_GROWTH * len(content), MAX_CHECKPOINT_BYTES)


def _unpickle(stream: io.BytesIO, dtypes: dict[str, np.dtype]) -> Any:
    start = stream.tell()
    _rehearse(stream)
    stream.seek(start)
    return _Unpickler(stream, dtypes).load()


def _rehearse(stream: io.BytesIO) -> None:
    """Follow a pickle without building anything, keeping the number of values within each tuple.

    The unpickler allocates whatever a length or an index claims, and hashing nested tuples can hang or crash it.
    """
    stack: list[int] = []  # 0 is a mark
    memo: dict[Any, int] = {}
    for step, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
        name, wanted, taken = opcode.name, opcode.stack_before, []
        if name.endswith("PUT") or name == "MEMOIZE":
            memo[index := len(memo) if argument is None else argument] = stack[-1]
            step = max(step, index)
        elif name.endswith("GET") or name == "DUP":
            stack.append(stack[-1] if name == "DUP" else memo[argument])
        else:
            if pickletools.markobject in wanted:
                taken, wanted = list(iter(stack.pop, 0)), wanted[: wanted.index(pickletools.markobject)]
            taken += [stack.pop() for _ in wanted]
            size = 1 + sum(taken) if "TUPLE" in name or name == "FROZENSET" else max(taken, default=1)
            stack += [0 if name == "MARK" else size] * len(opcode.stack_after)
            if size > _MAX_TUPLE_VALUES:
                raise ValueError("it nests too many values")
        if step > _MAX_PICKLE_STEPS:
            raise ValueError("it claims too many objects")


def _read_zip(content: bytes) -> tuple[Any, dict[str, np.ndarray]]:
    dtypes: dict[str, np.dtype] = {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > _most_bytes(content):
            raise ValueError(f"it unpacks to more than {_most_bytes(content)} bytes")
        root = archive.namelist()[0].split("/")[0]
        if f"{root}/data.pkl" not in archive.namelist():
            raise ValueError("it is an ordinary zip archive, which must be unpacked first")
        if f"{root}/byteorder" in archive.namelist() and archive.read(f"{root}/byteorder") != b"little":
            raise ValueError("it was written on a big-endian machine")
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
    if math.prod(map(float, view.shape)) > MAX_TENSOR_VALUES:
        raise ValueError(f"it claims a tensor of more than {MAX_TENSOR_VALUES} values")
    # The constructor refuses a view that reaches outside its buffer.
    strides = [int(stride) * storage.itemsize for stride in view.strides]
    return np.ndarray(view.shape, storage.dtype, storage.view(np.uint8), int(view.offset) * storage.itemsize, strides)
