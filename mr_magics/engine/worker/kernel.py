"""The kernel as a worker, for a trace or a replay: the same tasks, where a debugger can reach them.

Each phase is one task, in order. The user's exceptions pass unwrapped, and the notebook is left as it was.
"""

from __future__ import annotations

import contextlib
import io
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

from mr_magics.core.settings import Settings
from mr_magics.core.task import TaskContext
from mr_magics.engine.plan.stages import BuiltStep, StepRef, StepSpec
from mr_magics.engine.shipping.bundle import capture, pack_files, pickle_programs, unpack_files
from mr_magics.engine.shipping.environment import SETTINGS
from mr_magics.engine.shipping.job_state import StepUses, phase_uses
from mr_magics.engine.shipping.state import Backup
from mr_magics.engine.shipping.task_code import PROCESS_STATE, Code, StateRules, TaskCode
from mr_magics.engine.shipping.variables import Globals, Key, Reach
from mr_magics.engine.worker.attempt import Attempt
from mr_magics.programs.program import Programs
from mr_magics.storage.location import Location

NewCode = Callable[[Code, StateRules, Mapping[str, Any]], TaskCode]


class KernelCode:
    """The functions are the notebook's own. While they run, their variables hold copies."""

    def __init__(
        self, programs: Sequence[Programs], steps: Mapping[int, BuiltStep], settings: Settings
    ) -> None:
        self._captures, self._steps, self._settings = capture(steps.values()), steps, settings
        self._captures.imported_instead()  # refuses what the job would
        self.code = Code(self._captures.variables, pickle_programs(programs, steps, self._captures))
        self.code.copies_large = self.code.is_the_notebooks = True
        self.tasks: dict[int, TaskContext] = {}

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        variables = self.code.variables
        backup = Backup(
            variables, self._is_used, lambda key: key not in variables.read_only & variables.large
        )
        with contextlib.ExitStack() as undo:
            for name in PROCESS_STATE:
                undo.callback(SETTINGS[name].ensure, SETTINGS[name].get())
            undo.callback(backup.put_back)
            backup.restore()
            undo.enter_context(self._working_folder())
            self.code.initialize(self.task)
            yield

    def uses(self, refs: Sequence[StepRef], phase: str) -> StepUses:
        return phase_uses(self._steps, refs, phase, self._captures)

    def task(self, step: StepSpec) -> TaskContext:
        """One for all the step's phases, so it holds the step's counters and its allowance of bad records."""
        if step.number not in self.tasks:
            self.tasks[step.number] = TaskContext(
                step=step.number, conf=step.conf, skip_bad_records=step.skip_bad_records, in_kernel=True
            )
        return self.tasks[step.number]

    def _is_used(self, key: Key) -> bool:
        variables = self.code.variables
        return key in variables.used or not isinstance(variables.scopes[key[0]], Globals)

    @contextlib.contextmanager
    def _working_folder(self) -> Iterator[None]:
        """As a task has it."""
        files = [file for built in self._steps.values() for file in built.step.files or ()]
        with contextlib.ExitStack() as undo:
            if files:
                packed = Location(undo.enter_context(tempfile.TemporaryDirectory()))
                names, in_place = pack_files(files, packed, self._settings)
                folder = self._settings.folder if in_place else unpack_files(names, packed, packed.path)
                undo.enter_context(contextlib.chdir(folder))
                undo.callback(SETTINGS["sys.path"].ensure, SETTINGS["sys.path"].get())
                SETTINGS["sys.path"].set([folder, self._settings.folder, *sys.path])
            yield


class KernelAttempt(Attempt):
    """A whole phase of these steps, inside `kernel.entered()`."""

    def __init__(
        self, kernel: KernelCode, refs: Sequence[StepRef], phase: str, new_code: NewCode = TaskCode
    ) -> None:
        super().__init__()
        self._kernel, self._uses, self._phase, self._new_code = (
            kernel,
            kernel.uses(refs, phase),
            phase,
            new_code,
        )
        self._is_finished = False

    def task(self, step: StepSpec) -> TaskContext:
        task = self._kernel.task(step)
        task.phase = self._phase
        return task

    @contextlib.contextmanager
    def code(self) -> Iterator[TaskCode]:
        uses, everything = self._uses, Reach(imported_from=0)
        rules = StateRules(uses.uses, in_order=True, is_last=True, later=everything, trial=uses.trial)
        code = self._new_code(
            self._kernel.code, rules, {name: SETTINGS[name].get() for name in PROCESS_STATE}
        )
        yield code
        self.finish(code)

    def finish(self, code: TaskCode) -> None:
        if not self._is_finished:
            self._is_finished = True
            code.finish()

    @contextlib.contextmanager
    def muted(self) -> Iterator[None]:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
