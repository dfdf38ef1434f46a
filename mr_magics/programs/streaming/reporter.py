"""A command's stderr: counters, status and the log."""

from __future__ import annotations

import re
from collections import Counter

from mr_magics.errors import Failure
from mr_magics.programs.context import MOST_COUNTERS
from mr_magics.secrets import LONGEST
from mr_magics.task import Task
from mr_magics.wording import ending

_COUNTER = re.compile(r"counter:([^,]*),([^,]*),\s*([+-]?[0-9]{1,19})\s*")
_LONGEST_LINE = 1 << 16
_TAIL_CHARACTERS, _TAIL_LINES = 1000, 8


class Reporter:
    def __init__(self, prefix: str, task: Task) -> None:
        self._prefix, self._task = prefix, task
        self._pending = b""
        self._tail = self._status = ""

    def add(self, data: bytes) -> None:
        data = self._pending + data
        cut = data.rfind(b"\n") + 1
        cut = len(data) if len(data) - cut > _LONGEST_LINE else cut
        self._pending = data[cut:]
        self._handle(data[:cut])

    def finish(self) -> str:
        """Returns the last lines that were no reports."""
        if self._pending:
            self._handle(self._pending + b"\n")
        return ending("\n".join(self._tail.strip("\n").splitlines()[-_TAIL_LINES:]), _TAIL_CHARACTERS)

    def _handle(self, data: bytes) -> None:
        counter_lines: Counter[str] = Counter()  # a script may send one for each record
        logged = [self._tail]
        for line in data.decode(errors="replace").replace("\r\n", "\n").splitlines(keepends=True):
            report = line.removeprefix(self._prefix) if line.startswith(self._prefix) else ""
            if report.startswith("counter:"):
                counter_lines[report] += 1
            elif report.startswith("status:"):
                self._set_status(report.removeprefix("status:").strip())
            else:
                self._task.log.write(line)
                logged.append(line)
        if logged[1:]:  # with room for all of a secret that the last cut falls in
            self._tail = "".join(logged)[-_TAIL_CHARACTERS - LONGEST :]
        for report, times in counter_lines.items():
            self._count(report, times)

    def _set_status(self, status: str) -> None:
        if status != self._status:
            self._status = status
            self._task.log.write(f"status: {status}\n")

    def _count(self, report: str, times: int) -> None:
        task, found = self._task, _COUNTER.fullmatch(report)
        if not found:
            task.log.write(f"Ignored {self._prefix}{report.strip()}, which is not group,name,amount\n")
            return
        task.counters[found[1], found[2]] += int(found[3]) * times
        if len(task.counters) > MOST_COUNTERS:
            reason = f"a task may have {MOST_COUNTERS:,} counters; to count more things, print pairs"
            raise task.fail(Failure(reason, file=task.input_file))
