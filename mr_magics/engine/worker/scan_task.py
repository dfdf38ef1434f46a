"""A task that looks at files for the driver, such as to find where CSV records start."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mr_magics.compiler import host
from mr_magics.engine.messages import StepSpec
from mr_magics.engine.worker.attempt import Attempt
from mr_magics.task import Task


@dataclass(frozen=True)
class Scan:
    call: Callable[[Task], Any]
    step: StepSpec
    may_compile: bool

    def run(self, attempt: Attempt) -> Any:
        task = attempt.task(self.step)
        if self.may_compile:
            host.lend_scanner(task)
        return self.call(task)
