"""Makes old import paths work. `accounts.moved` says which."""

import sys
from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


class Redirects:
    """A finder for `sys.meta_path`."""

    def __init__(self, modules: Mapping[str, str], names: Mapping[str, Mapping[str, str]]) -> None:
        self._modules, self._names = modules, names
        self._packages = {old.rpartition(".")[0] for old in modules}

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not (name in self._modules or name in self._names or name in self._packages):
            return None
        real = PathFinder.find_spec(name, path)
        # A folder with no loader is only the bytecode that an upgrade left behind.
        spec = real if real and real.loader else ModuleSpec(name, None, is_package=name in self._packages)
        if name in self._packages and (spec is real or path is None):
            return None
        homes = {each: home for home, names in self._names.get(name, {}).items() for each in names.split()}
        loader: Any = _Loader(spec.loader, self._modules.get(name), homes)
        spec.loader = loader
        return spec


class _Loader:
    """Loads what is at an old path now, if anything is, and has it fetch the rest when that is asked for."""

    def __init__(self, real: Any, successor: str | None, homes: Mapping[str, str]) -> None:
        self._real, self._successor, self._homes = real, successor, homes

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if self._real:
            self._real.exec_module(module)
        elif self._successor:
            sys.modules[module.__name__] = module = import_module(self._successor)
        if self._homes or (self._real and self._successor):
            vars(module)["__getattr__"] = partial(self._look_up, module)
        for name in self._homes:
            owner, _, method = name.rpartition(".")
            if owner:
                setattr(getattr(module, owner), method, _Method(self._homes[name], method))

    def _look_up(self, module: ModuleType, name: str) -> Any:
        """A module that became a package answers for the one that it was, except where it has a submodule."""
        if name in self._homes:
            return getattr(import_module(self._homes[name]), name)
        is_forwarded = self._real and self._successor and not name.startswith("__")
        if is_forwarded and not PathFinder.find_spec(f"{module.__name__}.{name}", module.__path__):
            return getattr(import_module(str(self._successor)), name)
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")


class _Method:
    def __init__(self, home: str, name: str) -> None:
        self._home, self._name = home, name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return getattr(import_module(self._home), self._name).__get__(instance, owner)
