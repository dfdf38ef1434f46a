"""Runs a job's code in the kernel, for a trace or a replay, and leaves the notebook as it was."""

from __future__ import annotations

import contextlib
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence

from mr_magics.engine.code.built import BuiltStep
from mr_magics.engine.code.packing import capture, pickle_programs
from mr_magics.engine.code.side_files import pack_files, unpack_files
from mr_magics.engine.code.state import Backup
from mr_magics.engine.code.task_code import PROCESS_STATE, Code, StateRules, TaskCode
from mr_magics.engine.code.variables import Globals, Key, Reach
from mr_magics.engine.environment import SETTINGS
from mr_magics.engine.job_state import StepUses, step_uses
from mr_magics.programs.program import Programs
from mr_magics.settings import Settings
from mr_magics.storage.location import Location
from mr_magics.task import Task


class KernelCode:
    """The functions are the notebook's own. While they run, their variables hold copies."""

    def __init__(
        self, programs: Sequence[Programs], steps: Mapping[int, BuiltStep], settings: Settings
    ) -> None:
        self._captures, self._steps, self._settings = capture(steps.values()), steps, settings
        self._captures.imported_instead()  # refuses what the job would
        self._code = Code(self._captures.variables, pickle_programs(programs, steps, self._captures))
        self._code.copies_large = self._code.is_the_notebooks = True

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        variables = self._code.variables
        backup = Backup(
            variables, self._is_used, lambda key: key not in variables.read_only & variables.large
        )
        with contextlib.ExitStack() as undo:
            for name in PROCESS_STATE:
                undo.callback(SETTINGS[name].ensure, SETTINGS[name].get())
            undo.callback(backup.put_back)
            backup.restore()
            undo.enter_context(self._working_folder())
            self._code.initialize(lambda step: Task(step=step.number, conf=step.conf, in_kernel=True))
            yield

    @contextlib.contextmanager
    def phase(self, step: int, programs: int, name: str) -> Iterator[TaskCode]:
        built = self._steps.get(step)
        found = step_uses(built, programs, name, self._captures) if built else StepUses()
        everything = Reach(imported_from=0)
        rules = StateRules(found.uses, in_order=True, is_last=True, later=everything, trial=found.trial)
        code = TaskCode(self._code, rules, {name: SETTINGS[name].get() for name in PROCESS_STATE})
        yield code
        code.finish()

    def _is_used(self, key: Key) -> bool:
        variables = self._code.variables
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
