"""An output folder that appears whole or not at all."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Mapping, Sequence

from mr_magics.storage.location import Location


class OutputFolder:
    def __init__(self, location: Location, *, overwrite: bool, inputs: Sequence[Location]) -> None:
        self.location, self._overwrite, self._inputs = location, overwrite, inputs
        self._staging = location.parent / f".{location.name}.{uuid.uuid4().hex}"

    def check(self) -> None:
        if os.path.lexists(self.location.path):
            raise FileExistsError(f"the output folder {self.location} already exists")

    def begin(self) -> Location:
        os.makedirs((self._staging / "work").path)
        return self._staging / "work"

    def commit(self, parts: Mapping[str, str]) -> None:
        new = self._staging / "new"
        os.mkdir(new.path)
        for name, staged in parts.items():
            os.rename((self._staging / "work" / staged).path, (new / name).path)
        (new / "_SUCCESS").open("wb").close()
        os.rename(new.path, self.location.path)
        self.abort()

    def abort(self) -> None:
        shutil.rmtree(self._staging.path, ignore_errors=True)
