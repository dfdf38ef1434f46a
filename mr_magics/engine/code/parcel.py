"""A job's code, variables and files in scratch, as a worker opens them."""

from __future__ import annotations

import os
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from mr_magics.engine.code.side_files import unpack_files
from mr_magics.engine.code.variables import Variables
from mr_magics.pickling import register_class
from mr_magics.storage.location import Location

LABEL, VARIABLES = "label", "variables"


@dataclass(frozen=True)
class Label:
    """What is in a parcel. The variables and the files lie beside it, the latter as `file-N`."""

    programs: bytes
    classes: Sequence[str]  # the tokens of those that go by value
    imports: Sequence[str]  # the user's modules that functions import as they run
    files: Sequence[Sequence[str]]  # each file's names in the working folder
    files_are_in_place: bool  # the notebook's folder has them all under those names
    modules: Mapping[str, bytes]  # source files by relative path


class Parcel:
    def __init__(self, location: Location, folder: str) -> None:
        self.label: Label = pickle.loads((location / LABEL).read())
        self._location, self._folder = location, folder

    def load(self) -> tuple[Variables, list[type]]:
        """A new copy of the variables, and the classes that came with them, which values name by token."""
        with (self._location / VARIABLES).open() as stream:
            unpickler = pickle.Unpickler(stream)
            variables, classes = unpickler.load(), unpickler.load()
        for token, cls, attributes in classes:
            register_class(cls, token)
            # Loading resets a class that this worker has met before, but leaves what was added to it.
            for name in vars(cls).keys() - attributes:
                if not name.endswith("_"):  # those are Python's own
                    delattr(cls, name)
        return variables, [cls for _, cls, _ in classes]

    def unpack_files(self) -> str:
        return unpack_files(self.label.files, self._location, self._folder)

    @cached_property
    def modules_folder(self) -> str:
        folder = os.path.join(self._folder, "modules")
        for name, source in self.label.modules.items():
            os.makedirs(os.path.dirname(path := os.path.join(folder, name)), exist_ok=True)
            with open(path, "wb") as stream:
                stream.write(source)
        return folder
