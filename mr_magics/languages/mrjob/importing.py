"""Imports mrjob, which needs parts of `pipes` and `distutils` that Python no longer has."""

from __future__ import annotations

import contextlib
import functools
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from mr_magics.core.errors import import_extra

_IMPORTS_MRJOB = re.compile(r"(?:^|;)\s*(?:from|import)\s+mrjob\b", re.MULTILINE)


@functools.total_ordering
class _LooseVersion:
    def __init__(self, text: str) -> None:
        self.version = [int(part) if part.isdigit() else part for part in re.findall(r"\d+|[^\d.]+", text)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _LooseVersion) and self.version == other.version

    def __lt__(self, other: _LooseVersion) -> bool:
        return self.version < other.version


_STAND_INS: dict[str, dict[str, object]] = {
    "pipes": {"quote": shlex.quote},
    "distutils": {},
    "distutils.spawn": {"find_executable": lambda name, path=None: shutil.which(name, path=path)},
    "distutils.version": {"LooseVersion": _LooseVersion},
}


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        absent = [name for name in _STAND_INS if name not in sys.modules]
        for name in absent:
            sys.modules[name] = ModuleType(name)
            vars(sys.modules[name]).update(_STAND_INS[name])
        try:
            super().exec_module(module)
        finally:
            for name in absent:
                del sys.modules[name]


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith("mrjob.") else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


@contextlib.contextmanager
def stand_ins_for(source: str) -> Iterator[None]:
    """Run `source` inside this, and it can import mrjob, also through a module of the user's."""
    finder = _Finder()
    sys.meta_path.insert(0, finder)
    try:
        if _IMPORTS_MRJOB.search(source):
            import_extra("mrjob", "mrjob")
        yield
    finally:
        sys.meta_path.remove(finder)


def import_mrjob() -> ModuleType:
    """Load mrjob, also on a Python that it does not support, and return `mrjob.job`."""
    with stand_ins_for(""):
        import_extra("mrjob", "mrjob")
        import_extra("mrjob.compat", "mrjob")  # a job may use it later, when the stand-ins are gone
        return import_extra("mrjob.job", "mrjob")
