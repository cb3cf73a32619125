"""Hashes of all that decides a result: the data's files, a user's code and objects, and jaxflow's own code."""

import contextlib
import hashlib
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

import jax
import numpy as np

from jaxflow.data.loader import prefetch
from jaxflow.files import cache_folder, is_users, write_text

_PACKAGE = Path(__file__).parents[1]


def _source_hash(*packages: str) -> str:
    paths = sorted(path for package in packages for path in (_PACKAGE / package).rglob("*.py"))
    return hashlib.sha256("".join(path.read_text("utf-8") for path in paths).encode()).hexdigest()


# Taken on import, so that they are those of the code that runs.
TRAINING_CODE = _source_hash("ops", "networks", "defenses", "data", "threats", "attack", "runs")
HARDENING_CODE = _source_hash("hardening")
SCORING_CODE = _source_hash("ops", "networks", "defenses", "data", "threats", "evaluation", "study/auditing")


def files_hash(paths: Sequence[Path]) -> str:
    """Of the files' contents. The cache keeps it for as long as none of them is written to, or moved."""

    def file_hash(path: Path) -> bytes:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    stamps = [(str(path.absolute()), (s := path.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for path in paths]
    if (kept := cache_folder() / "hashes" / hashlib.sha256(ascii(stamps).encode()).hexdigest()).exists():
        return kept.read_text()
    digest = hashlib.sha256(b"".join(prefetch(file_hash, paths))).hexdigest()
    with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
        write_text(kept, digest)
    return digest


def fingerprint(*values: Any) -> str:
    """A hash of the values and of all that they lead to: code, closures, globals, attributes and arrays."""
    digest, waiting, visited = hashlib.sha256(), list(values), dict[int, tuple[int, Any]]()
    while waiting:
        value = waiting.pop()
        if isinstance(value, str | bytes | int | float | complex | None):
            content = value if isinstance(value, bytes) else ascii(value).encode()
            digest.update(b"%d:%b" % (len(content), content))
        elif id(value) in visited:  # which also ends a cycle
            digest.update(b"seen %d" % visited[id(value)][0])
        else:
            if not isinstance(value, tuple):  # whether equal tuples are one object is up to the compiler
                visited[id(value)] = len(visited), value
            parts = _parts(value)
            waiting += [*parts, len(parts)]
    return digest.hexdigest()


def _parts(value: Any) -> list[Any]:
    match value:
        case jax.Array() if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return [jax.random.key_data(value)]
        case jax.Array() | np.ndarray() if value.dtype != object:
            return [str(value.dtype), value.shape, np.asarray(value).tobytes()]
        case _ if type(value) in (list, tuple):
            return list(value)
        case _ if type(value) is dict:
            return list(value.items())
        case set() | frozenset():
            return sorted(map(fingerprint, value))
        case ModuleType():
            file = Path(vars(value).get("__file__") or "")
            return [value.__name__, vars(value).get("__version__"), file.suffix == ".py" and file.read_bytes()]
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case FunctionType():
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            held = value.__defaults__, value.__kwdefaults__, cells, getattr(value, "scores", None)
            own = is_users(value.__globals__.get("__file__", "a notebook"))
            return [value.__code__, held, _named_in(value) if own else value.__qualname__]
        case type():
            own = value.__module__ not in sys.modules or value.__module__ == "__main__"
            own = own or is_users(getattr(sys.modules[value.__module__], "__file__", None))
            members = [item for item in vars(value).items() if not item[0].startswith("_") or callable(item[1])]
            return [value.__qualname__, *([members, value.__bases__] if own else [])]
        case property():
            return [value.fget]
        case _ if hasattr(value, "__wrapped__") and not hasattr(value, "bwd"):  # a cache, or a jitted function
            return [value.__wrapped__]
        case _ if hasattr(type(value), "detach") and hasattr(value, "cpu"):  # PyTorch pickles a tensor's address
            return [cast(Any, value).detach().cpu().double().numpy()]
    try:  # What pickle would save of any other object.
        reduced = value.__reduce_ex__(4)
        return [reduced] if isinstance(reduced, str) else [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]
    except Exception:
        return [type(value), getattr(value, "__dict__", None)]


def _named_in(function: FunctionType) -> list[Any]:
    """The globals that a function names, the user's modules that it imports, and what it names in those modules."""
    names, codes = set[str](), [function.__code__]
    for code in codes:
        names.update(code.co_names)
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    spaces: list[Mapping[str, Any]] = [function.__globals__, sys.modules]
    found = []
    for space in spaces:
        for value in (space[name] for name in sorted(names & space.keys())):
            own = isinstance(value, ModuleType) and is_users(vars(value).get("__file__"))
            found += [value] if own or space is not sys.modules else []
            spaces += [vars(value)] if own and not any(vars(value) is known for known in spaces) else []
    return found
