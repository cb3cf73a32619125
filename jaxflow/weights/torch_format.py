"""Reading the files of `torch.save`, zip and legacy, without PyTorch.

Both hold a pickle in which each tensor is a view of a numbered storage, and the storages' bytes beside it.
The unpickler imports nothing. It has its own stand-ins for the names that build tensors and NumPy arrays, and answers
any other name with an inert placeholder, so a file cannot run code.
"""

import collections
import dataclasses
import io
import math
import pickle
import pickletools
import re
import zipfile
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

MAX_TENSOR_VALUES = 2**28
MAX_CHECKPOINT_BYTES = 2**32
_MAX_PICKLE_STEPS, _MAX_TUPLE_VALUES = 2**21, 2**12
_MAX_GROWTH = 100  # of a file, by compression or by tensors that share their storage
_MAX_DEPTH = 6  # of the mappings around a tensor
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


class _Placeholder(dict):
    """Stands for any object that a checkpoint keeps beside its weights, such as a path, a scheduler or a method.

    It takes whatever the pickle does to it, and keeps only its items, because a subclass of dict may hold weights.
    """

    __hash__, __eq__ = object.__hash__, object.__eq__  # type: ignore[assignment]

    def _ignore(self, *_: Any, **__: Any) -> None:
        pass

    __init__ = __setstate__ = append = extend = add = _ignore

    def __call__(self, *_: Any) -> "_Placeholder":
        return _Placeholder()


class _NumPyObject:
    """The arguments and the state of an array or a dtype. NumPy itself never sees them unchecked."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Array(_NumPyObject):
    @classmethod
    def from_buffer(cls, content: Any, dtype: Any, shape: Any, order: Any, *_: Any) -> "_Array | None":
        """As pickle's protocol 5 builds an array."""
        array = cls()
        array.state = 1, shape, dtype, order == "F", content
        return array if order in ("C", "F") else None

    def values(self) -> np.ndarray | None:
        """None for an array of text, records or objects."""
        _, shape, dtype, fortran, content = self.state
        if not re.fullmatch(r"b1|[iuf][1248]", code := dtype.arguments[0]):
            return None
        content = content.encode("latin1") if isinstance(content, str) else content
        stored = np.frombuffer(content or b"", (">" if dtype.state[1] == ">" else "<") + code)
        return stored.astype(code, copy=False).reshape(shape, order="F" if fortran else "C")


@dataclasses.dataclass(eq=False)  # an optimizer keeps its state under tensors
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
        # A pickle can set attributes on what it names, so each answer is built-in, made afresh, or ignores that.
        match module.replace("numpy._core", "numpy.core"), name:
            case "collections", "OrderedDict":
                return collections.OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *arguments: _View(*arguments[:4])
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
            case "torch._tensor", "_rebuild_from_type_v2":  # a tensor with attributes; `build` is one of these answers
                return lambda build, _, arguments, state: build(*arguments)
            case "torch._utils", _ if name.startswith("_rebuild"):  # a placeholder would hide a weight
                raise ValueError(f"it holds a tensor that is not a plain array of numbers ({name})")
            case "torch" | "torch.cuda", _ if name in _STORAGE_DTYPES:
                return name
            case "numpy", "dtype":
                return lambda *arguments: _NumPyObject(*arguments)
            case "numpy.core.multiarray", "_reconstruct":
                return lambda *_: _Array()
            case "numpy.core.numeric", "_frombuffer":
                return lambda *arguments: _Array.from_buffer(*arguments)
            case "builtins" | "__builtin__", "getattr":  # a method or an inner class
                return lambda *_: _Placeholder
            case "_codecs", "encode":  # bytes, which protocol 2 writes as text
                return lambda text, *_: text
        return _Placeholder

    def persistent_load(self, reference: Any) -> Any:
        if reference[0] == "module":  # the source code of a whole model's class
            return _Placeholder
        _, kind, key, _, _, *view = reference
        if kind not in _STORAGE_DTYPES:
            raise ValueError("it holds a tensor of complex, quantised or other unusual numbers")
        if any(view):
            raise ValueError("it holds views of storages, as PyTorch wrote before 0.4")
        self.dtypes[key] = jnp.dtype(_STORAGE_DTYPES[kind])
        return str(key)


def read_torch(content: bytes) -> Any:
    """The saved tensor or NumPy array, or mappings of them with None for all else. A damaged file may raise anything.

    A list or tuple becomes a mapping from the positions of the mappings that it holds.
    """
    saved, storages = _read_zip(content) if content.startswith(b"PK") else _read_legacy(content)
    if isinstance(saved, _Placeholder) and not saved:
        raise ValueError("it holds an object, such as a whole model, which is neither a tensor nor plain data")

    room = _most_bytes(content)

    def resolve(value: Any, depth: int) -> Any:
        nonlocal room
        tensor = _tensor(value, storages[value.storage]) if isinstance(value, _View) else None
        tensor = value.values() if isinstance(value, _Array) else tensor
        room -= _ENTRY_BYTES + (0 if tensor is None else tensor.nbytes)
        room -= len(value) if isinstance(value, Mapping | list | tuple) else 0
        if room < 0:
            raise ValueError("it claims far more values than it stores")
        if isinstance(value, list | tuple):
            value = {str(index): item for index, item in enumerate(value) if isinstance(item, Mapping)}
        if isinstance(value, Mapping) and depth:
            return {key: resolve(item, depth - 1) for key, item in value.items() if isinstance(key, str)}
        return tensor

    return resolve(saved, _MAX_DEPTH)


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
