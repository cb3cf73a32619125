"""Importing a user's file. The modules beside it stay its own, so that two files' helpers may share a name."""

import builtins
import contextlib
import importlib.machinery
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxflow.files import is_users

_IMPORTING = threading.RLock()


class PrivateImports:
    """A finder and loader of the modules that are not installed. They are in `sys.modules` only while it is active."""

    def __init__(self, folder: Path) -> None:
        self.folders, self.modules = [str(folder)], dict[str, ModuleType]()
        self._names = {path.stem for path in folder.glob("*")} - {"__main__"}

    def load(self, place: str) -> ModuleType:
        """Run FILE.py or import MODULE."""
        with self.active():
            if place.endswith(".py"):
                module = sys.modules["__plugin__"] = ModuleType("__plugin__")
                module.__file__ = str(Path(place).expanduser().resolve())
                self.exec_module(module)
            else:
                module = importlib.import_module(place)
        self.file = module.__file__
        return module

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with _IMPORTING:
            if self in sys.meta_path:
                yield
                return
            path, alike = sys.path[:], [name for name in list(sys.modules) if name.partition(".")[0] in self._names]
            hidden = {n: sys.modules.pop(n) for n in alike if is_users(getattr(sys.modules[n], "__file__", None))}
            sys.modules.update(self.modules)
            sys.path[:0], sys.meta_path[:0] = self.folders, [self]
            try:
                yield
            finally:
                self.folders += [added for added in sys.path if added not in (*path, *self.folders)]
                sys.path[:] = path
                sys.meta_path.remove(self)
                for name in self.modules:
                    sys.modules.pop(name, None)
                sys.modules.update(hidden)

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec and (spec.origin or ".py").endswith(".py"):
            place = spec.origin or next(iter(spec.submodule_search_locations or ()))
            if is_users(place):
                spec.loader = self  # type: ignore[assignment]
                return spec
        return None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        """The default module will do."""

    def exec_module(self, module: ModuleType) -> None:
        """Run the source itself, since Python's cache of bytecode misses an edit within the same second."""
        self.modules[module.__name__] = module
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        if file := vars(module).get("__file__") or (module.__spec__ and module.__spec__.origin):
            exec(compile(Path(file).read_bytes(), file, "exec"), vars(module))

    def _import(self, *arguments: Any) -> ModuleType:
        """An import statement within a function runs long after its file was loaded."""
        with self.active():
            return builtins.__import__(*arguments)
