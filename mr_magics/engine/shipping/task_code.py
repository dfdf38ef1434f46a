"""The user's code as one task has it, under the rules for state.

If every task starts from the same variables and leaves them so, then running the tasks side by side equals
running them in order. So a task compares its variables at its end, and if they differ, the driver runs the
phase again as one task. That task saves what later phases read.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import operator
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from mr_magics.core.errors import TaskAbort
from mr_magics.core.task import TaskContext
from mr_magics.engine.plan.stages import StepSpec
from mr_magics.engine.shipping.environment import DECIMAL, GENERATORS, SETTINGS, reseed
from mr_magics.engine.shipping.pickler import load
from mr_magics.engine.shipping.state import Backup, Baseline, Fingerprints, save
from mr_magics.engine.shipping.variables import ABSENT, Key, Reach, Variables
from mr_magics.programs.calls import UserFunction, run_worker_init
from mr_magics.programs.program import Programs
from mr_magics.storage.location import Location

PROCESS_STATE = (*GENERATORS, DECIMAL)
_LOOK_SECONDS, _WORK_FOR_EACH_LOOK = 0.05, 100


class StateChanged(TaskAbort):
    """The phase has to run in order. It holds the labels of the variables."""


class StartOver(TaskAbort):
    """A split has changed a large variable, of which the next one should have had a fresh copy."""


@dataclass(frozen=True)
class Use:
    """One function of a step, with its hooks."""

    programs: int
    role: str
    reach: Reach
    hooks: Reach | None = None
    is_split: bool = False  # each split starts from a fresh copy of all that it reaches


@dataclass(frozen=True)
class StateRules:
    """For one task."""

    uses: Sequence[Use] = ()
    in_order: bool = False  # it is its phase's only task, and may change anything
    is_last: bool = False  # what its last split's hooks leave is what the phase leaves
    later: Reach = field(default_factory=Reach)  # of the phases that follow
    trial: Reach = field(default_factory=Reach)  # of the combiner's check
    saved: Location | None = None  # the variables that earlier phases have left
    process: Mapping[str, Any] = field(default_factory=dict)  # and what they have left of `PROCESS_STATE`
    seed: str = ""
    not_compiled: str = ""  # why, if some worker of the cluster cannot run compiled code

    @property
    def may_change(self) -> bool:
        return any(use.reach.may_change for use in self.uses)


@dataclass(frozen=True)
class StateLeft:
    """What an attempt did to the variables."""

    changed: tuple[str, ...] = ()  # as the user names them
    saved: Location | None = None  # for later phases
    process: Mapping[str, Any] = field(default_factory=dict)  # the global random generators and their like


@dataclass(frozen=True)
class WorkerInit:
    function: UserFunction
    step: StepSpec
    assigns: frozenset[Key]


class Code:
    """One copy of a job's variables. The programs are loaded afresh for each use, and refer to it."""

    def __init__(self, variables: Variables, programs: bytes) -> None:
        self.variables, self.fingerprints = variables, Fingerprints(variables)
        self.initialized: dict[Key, Any] = {}  # what `worker_init` has set
        self.carried: set[Key] = set()  # what earlier phases have
        self.copies_large = self.is_the_notebooks = False
        self._programs = programs

    def programs(self) -> tuple[list[Programs], list[WorkerInit]]:
        def resolve(name: int | Key) -> object:
            if isinstance(name, int):
                return self.variables.code[name]
            return self.variables.scopes[name[0]].values().get(name[1])

        loaded: tuple[list[Programs], list[WorkerInit]] = load(io.BytesIO(self._programs), resolve)
        return loaded

    def restore(self, backup: Backup) -> None:
        """A cache may hold what was computed from other values."""
        backup.restore()
        if not self.is_the_notebooks:
            self.variables.clear_caches()

    def initialize(self, task_for: Callable[[StepSpec], TaskContext]) -> None:
        if not (inits := self.programs()[1]):
            return
        variables = self.variables
        baseline = Baseline(variables, self.fingerprints, lambda key: key not in variables.read_only)
        for init in inits:
            run_worker_init(init.function, task_for(init.step))
        keys = {key for key, _ in baseline.changes(lambda key: True)}.union(*(init.assigns for init in inits))
        values = variables.values()
        self.initialized = {key: values.get(key, ABSENT) for key in keys}


class TaskCode:
    """`begin_split` before each split that starts afresh, `look` now and then, and lastly `finish`."""

    def __init__(self, code: Code, rules: StateRules, process: Mapping[str, Any]) -> None:
        self.in_order = rules.in_order
        self.changed: dict[Key, str] = {}
        self.process_left: dict[str, Any] = {}
        self.is_spoilt = rules.may_change  # whether later tasks need another copy; `finish` knows better
        self._code, self._rules, self._process = code, rules, {name: process[name] for name in PROCESS_STATE}
        self.programs = self.load_programs()
        self._uses = rules.uses
        self._hooks = _union(use.hooks for use in self._uses)
        self._lasting = _union(use.reach for use in self._uses if not use.is_split)
        self._reach = _union(use.reach for use in self._uses)
        self._has_split_uses = any(use.is_split for use in self._uses)
        self._starts_afresh = self._has_split_uses or any(use.hooks for use in self._uses)
        self._splits, self._next_look, self._split_process = 0, 0.0, self._process
        self._baseline = Baseline(code.variables, code.fingerprints, self._is_watched) if self._uses else None
        self._backup = None
        if self._starts_afresh and self._reach.may_change:
            self._backup = Backup(code.variables, self._is_fresh, self._is_copied)

    def has_role(self, role: str) -> bool:
        return any(use.role == role for use in self._uses)

    def begin_task(self) -> None:
        """In place of `begin_split`, for a mapper that needs no fresh start; its step's combiner may."""
        if not self._splits:
            self.begin_split()

    def begin_split(self) -> None:
        self._splits += 1
        if self._splits > 1:
            self._note_process()
            self._refresh()
            self.programs = self.load_programs()
        for name in filter(self._is_fresh_setting, PROCESS_STATE):
            if name in GENERATORS:  # copies would give every split the same numbers
                seed = SETTINGS[name].gist(self._process[name])[1], self._rules.seed, self._splits
                reseed(name, hashlib.sha256(repr(seed).encode()).digest())
                self._split_process = self._split_process | {name: SETTINGS[name].get()}
            else:
                SETTINGS[name].ensure(self._process[name])

    def look(self) -> None:
        """Early, so that little work is lost, and seldom, so that it costs a hundredth at most."""
        if self._uses and not self._rules.in_order and (started := time.monotonic()) >= self._next_look:
            if labels := self._lasting_changes(lambda key: key not in self._code.variables.large):
                self.is_spoilt = True
                raise StateChanged(*labels)
            now = time.monotonic()
            self._next_look = now + max(_LOOK_SECONDS, (now - started) * _WORK_FOR_EACH_LOOK)

    def finish(self) -> list[str]:
        """The labels of what has changed for good, which only a task in order may do."""
        labels = self._lasting_changes(lambda key: True)
        self.is_spoilt |= bool(labels)
        if labels and not self._rules.in_order:
            raise StateChanged(*labels)
        self._note_process()
        has_changed_large = False
        if self._baseline and self._backup:
            has_changed_large = self._has_changed_large(self._baseline)
            self._finish_hooks(self._baseline)
        self.is_spoilt = bool(self.changed) or has_changed_large
        return labels

    def save(self, location: Location) -> Location | None:
        """After `finish`: writes the variables that later phases read, if it has changed any of them."""
        code, later = self._code, self._rules.later
        if not any(key in later for key in self.changed):
            return None
        moved = [key for key in {*self.changed, *code.carried} if key in later]
        with location.open("wb") as stream:
            save(code.variables, moved, lambda key: key in later and key not in code.initialized, stream)
        return location

    @contextlib.contextmanager
    def trial(self) -> Iterator[Callable[[], list[Programs]]]:
        """After `finish`: gives a way to load the programs afresh, for calls that leave no trace."""
        code, reach, was_spoilt = self._code, self._rules.trial, self.is_spoilt
        if not reach.may_change:
            yield self.load_programs
            return
        self.is_spoilt, large = True, code.variables.large
        baseline = Baseline(code.variables, code.fingerprints, lambda key: self._may_hold_state(key, reach))
        backup = Backup(code.variables, lambda key: key not in code.initialized, lambda key: key not in large)

        def afresh() -> list[Programs]:
            if any(baseline.changes(lambda key: key not in large)):
                code.restore(backup)
            return self.load_programs()

        yield afresh
        afresh()
        self.is_spoilt = was_spoilt or any(baseline.changes(large.__contains__))

    def load_programs(self) -> list[Programs]:
        programs, moved = self._code.programs()[0], [*self._code.initialized, *self._code.carried]
        for use in self._rules.uses:
            if program := getattr(programs[use.programs], use.role, None):
                program.may_change = use.reach.may_change or any(key in use.reach for key in moved)
        obstacle = self._rules.not_compiled
        return [one.interpreted(obstacle) for one in programs] if obstacle else programs

    def _may_hold_state(self, key: Key, reach: Reach) -> bool:
        code = self._code
        if key in code.initialized:
            return False
        if key in code.variables.large:
            return key in reach and key not in code.variables.read_only
        return reach.may_change

    def _is_watched(self, key: Key) -> bool:
        """A large table may share a part with what is changed, which matters if a later phase reads it."""
        rules = self._rules
        is_read_later = rules.in_order and self._reach.may_change and key in rules.later
        return self._may_hold_state(key, self._reach) or (is_read_later and key not in self._code.initialized)

    def _is_fresh(self, key: Key) -> bool:
        is_fresh = key in self._hooks or (self._has_split_uses and key not in self._lasting)
        return is_fresh and key not in self._code.initialized

    def _is_copied(self, key: Key) -> bool:
        code = self._code
        return key not in code.variables.large or (code.copies_large and key not in code.variables.read_only)

    def _is_fresh_setting(self, name: str) -> bool:
        owns = (
            use.is_split or (use.hooks and (use.hooks.is_random or name == DECIMAL)) for use in self._uses
        )
        return self._starts_afresh and all(owns)

    def _lasting_changes(self, among: Callable[[Key], bool]) -> list[str]:
        if not self._baseline:
            return []

        def lasts(key: Key) -> bool:
            return among(key) and key not in self._code.initialized and not self._is_fresh(key)

        self.changed = dict(self._baseline.changes(lasts))
        settings = (name for name in PROCESS_STATE if not self._is_fresh_setting(name))
        moved = (name for name in settings if SETTINGS[name].differs(self._process[name]))
        return [*dict.fromkeys(self.changed.values()), *moved]

    def _note_process(self) -> None:
        for name in PROCESS_STATE if self._uses else ():
            if SETTINGS[name].differs(self._split_process[name]):
                self.process_left[name] = SETTINGS[name].get()

    def _refresh(self) -> None:
        if not (self._baseline and self._backup):
            return
        if any(self._baseline.changes(lambda key: self._is_fresh(key) and self._is_copied(key))):
            self._code.restore(self._backup)

    def _has_changed_large(self, baseline: Baseline) -> bool:
        """They are not copied for each split until one turns out to change."""
        if not any(baseline.changes(lambda key: self._is_fresh(key) and not self._is_copied(key))):
            return False
        self._code.copies_large = True
        if self._splits > 1:
            raise StartOver
        return True

    def _finish_hooks(self, baseline: Baseline) -> None:
        left: dict[Key, str] = {}
        if self._rules.is_last:
            left = dict(
                baseline.changes(
                    lambda key: key in self._hooks and key in self._rules.later and self._is_fresh(key)
                )
            )
        values = self._code.variables.values()
        self._refresh()
        self._code.variables.put({key: values.get(key, ABSENT) for key in left})
        self.changed |= left


def _union(reaches: Iterator[Reach | None]) -> Reach:
    return reduce(operator.or_, filter(None, reaches), Reach())
