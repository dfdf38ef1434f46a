"""A job's code, variables and files in scratch, as a worker opens them."""

from __future__ import annotations

import gc
import os
import pickle
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mr_magics.engine.code.pickler import load
from mr_magics.pickling import register_class
from mr_magics.programs.program import Programs
from mr_magics.storage.location import Location

LABEL = "label"
_GARBAGE_BYTES = 4 << 20


@dataclass(frozen=True)
class Code:
    programs: Sequence[Programs]
    classes: Mapping[str, type]  # by the token that pickled values name them with
    attributes: Mapping[str, frozenset[str]]  # the names that each class has in the notebook


@dataclass(frozen=True)
class Label:
    """What is in a parcel. Large variables and files lie beside it, as `variable-N` and `file-N`."""

    code: bytes
    files: Sequence[Sequence[str]]  # each file's names in the working folder
    files_are_in_place: bool  # the notebook's folder has them all under those names
    modules: Mapping[str, bytes]  # source files by relative path


class Parcel:
    """Large variables are loaded once; everything else is fresh on each `load`."""

    def __init__(self, location: Location, folder: str) -> None:
        self.label: Label = pickle.loads((location / LABEL).read())
        self._location, self._folder = location, folder
        self._variables: dict[int, Any] = {}
        self._loaded = 0
        self._lock = threading.RLock()

    def load(self) -> Code:
        with self._lock:
            # Earlier copies hold cycles, which the collector notices by their number and not by their size.
            if self._loaded > _GARBAGE_BYTES:
                self._loaded = 0
                gc.collect()
            self._loaded += len(self.label.code)
            code: Code = load(self.label.code, self._variable)
        for token, cls in code.classes.items():
            register_class(cls, token)
            # Loading resets a class that this worker has met before, but leaves what was added to it.
            for name in vars(cls).keys() - code.attributes[token]:
                if not name.endswith("_"):  # those are Python's own
                    delattr(cls, name)
        return code

    def close(self) -> None:
        if self._variables or self._loaded > _GARBAGE_BYTES:
            self._variables.clear()
            gc.collect()

    def unpack_files(self) -> str:
        """The folder that has them. Any that an earlier task removed are fetched again."""
        folder = os.path.join(self._folder, "files")
        for number, names in enumerate(self.label.files):
            for path in (os.path.join(folder, name) for name in names):
                if not os.path.exists(path):
                    self._fetch(f"file-{number}", path)
        return folder

    @cached_property
    def modules_folder(self) -> str:
        folder = os.path.join(self._folder, "modules")
        for name, source in self.label.modules.items():
            os.makedirs(os.path.dirname(path := os.path.join(folder, name)), exist_ok=True)
            with open(path, "wb") as stream:
                stream.write(source)
        return folder

    def _fetch(self, name: str, path: str) -> None:
        (self._location / name).download(draft := f"{path}.part")
        os.chmod(draft, 0o700)  # it may be a program
        os.replace(draft, path)

    def _variable(self, number: int) -> Any:
        if number not in self._variables:
            with (self._location / f"variable-{number}").open() as stream:
                self._variables[number] = pickle.load(stream)
        return self._variables[number]
