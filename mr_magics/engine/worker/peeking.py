"""Now and then, a long map writes a copy of its totals, so that the kernel can show the answer so far."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace

from mr_magics.engine.worker.attempt import Attempt
from mr_magics.programs.program import MapOutput
from mr_magics.shuffle.blocks import BlockFile
from mr_magics.storage.location import Location

_SECONDS, _WORK_FOR_EACH = 1.0, 40


class Peeks:
    def __init__(self, attempt: Attempt, output: MapOutput, folder: Location) -> None:
        self._attempt, self._output, self._folder = attempt, output, folder
        self._files: list[BlockFile] = []
        self._last, self._took, self._count = time.monotonic(), 0.0, 0

    def write_if_due(self, flush: Callable[[], None]) -> None:
        """`flush` brings all the pairs of the records read so far to the output."""
        waited = (started := time.monotonic()) - self._last
        if waited < _SECONDS or waited < _WORK_FOR_EACH * max(self._took, self._output.seconds_to_peek):
            return
        flush()
        self._count += 1
        runs = self._output.peek(self._folder / f"so-far-{self._attempt.id}-{self._count}")
        if runs and runs.file:
            # By name alone: Dask keeps heartbeats, and a location may hold credentials.
            named = replace(runs.file, location=Location(runs.file.location.name))
            self._attempt.so_far = replace(runs, file=named), self._attempt.bytes_done
            self._files.append(runs.file)
            self.remove(but=2)  # the kernel has not yet heard of the newest
        self._last = time.monotonic()
        self._took = self._last - started if self._count > 1 else 0.0  # the first may have had to compile

    def remove(self, but: int = 0) -> None:
        while len(self._files) > but:
            self._files.pop(0).remove()
