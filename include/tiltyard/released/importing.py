"""Makes `import` and `python -m` follow the table of moves. Nothing is imported until an old name is asked for."""

import pkgutil
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any

from tiltyard.released.moves import MOVES

# Under its old name, a moved module is the same object. `python -m` runs the new one.
_FORWARDING = """
import importlib, runpy, sys
if __name__ == "__main__":
    runpy.run_module({new!r}, run_name="__main__", alter_sys=True)
else:
    sys.modules[__name__] = importlib.import_module({new!r})
"""


def keep_released_names(moves: Mapping[str, str] = MOVES) -> None:
    sys.meta_path.insert(0, _Finder(moves))


class _Finder:
    def __init__(self, moves: Mapping[str, str]) -> None:
        self._moves = moves
        self._old_names: dict[str, dict[str, str]] = defaultdict(dict)  # by the module that has to answer to them
        for old, new in moves.items():
            module, _, name = old.partition(":")
            if name:
                self._old_names[moves.get(module, module)][name] = new

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in self._moves:
            return ModuleSpec(name, _Loader(name, f"<moved: {name}>", {}, _FORWARDING.format(new=self._moves[name])))
        if name not in self._old_names:
            return None
        if (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _Loader(name, spec.origin, self._old_names[name])
            return spec
        return ModuleSpec(name, _Loader(name, f"<split up: {name}>", self._old_names[name], source=""))


class _Loader(SourceFileLoader):
    """Runs the module's file, or else `source`, and then adds the old names to the module and its classes."""

    def __init__(self, name: str, path: str, old_names: Mapping[str, str], source: str | None = None) -> None:
        super().__init__(name, path)
        self._old_names, self._source = old_names, source

    def get_code(self, fullname: str) -> CodeType | None:
        return super().get_code(fullname) if self._source is None else compile(self._source, self.path, "exec")

    def exec_module(self, module: ModuleType) -> None:
        def moved(name: str) -> Any:
            if name not in self._old_names:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            return pkgutil.resolve_name(self._old_names[name])

        super().exec_module(module)
        vars(module)["__getattr__"] = moved
        for old, new in self._old_names.items():
            owner, _, member = old.partition(".")
            if member:
                type.__setattr__(getattr(module, owner), member, _MovedMember(new))


class _MovedMember:
    def __init__(self, new: str) -> None:
        self._new = new

    def __get__(self, instance: object, owner: type) -> Any:
        value = pkgutil.resolve_name(self._new)
        return value.__get__(instance, owner) if isinstance(value, FunctionType | property) else value
