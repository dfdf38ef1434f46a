"""A worker's copy of a job's code. Tasks share it for as long as they leave it as it was."""

from __future__ import annotations

import contextlib
import importlib
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from multiprocessing.reduction import ForkingPickler
from types import FunctionType
from typing import Any

from mr_magics.engine.code.captures import Captures, imported
from mr_magics.engine.code.parcel import Parcel
from mr_magics.engine.code.pickler import CachedFunction, Reduced
from mr_magics.engine.code.state import take_up
from mr_magics.engine.code.task_code import PROCESS_STATE, Code, StateRules, TaskCode
from mr_magics.engine.code.variables import Key
from mr_magics.engine.environment import SETTINGS, JobEnvironment
from mr_magics.engine.messages import StepSpec
from mr_magics.engine.worker.turns import Turns
from mr_magics.errors import Failure, TaskFailed
from mr_magics.pickling import known_classes
from mr_magics.storage.location import Location
from mr_magics.task import Task

TaskFor = Callable[[StepSpec], Task]

_inherited: dict[tuple[int, str], Any] = {}  # the running job's functions and classes, which a fork also has


class JobCode:
    def __init__(self, parcel: Parcel, environment: JobEnvironment, worker: str) -> None:
        self._parcel, self._environment, self._worker = parcel, environment, worker
        self._turns = Turns()
        self._code: Code | None = None
        self._classes: dict[type, dict[str, Any]] = {}  # each with its attributes
        self._is_ready = self._is_spoilt = False
        self._saved: Location | None = None
        self._initialized: dict[Key, Any] | None = None

    @contextlib.contextmanager
    def lent(self, rules: StateRules, task_for: TaskFor, check: Callable[[], None]) -> Iterator[TaskCode]:
        """Threads share the copy, unless their task could change it."""
        turn = uuid.uuid4().hex if rules.may_change or rules.in_order else f"{bool(rules.uses)} {rules.saved}"
        with self._turns.borrowed(turn, partial(self._arranged, rules, task_for), check):
            assert self._code
            self._apply(rules, only_this_thread=True)
            code = TaskCode(self._code, rules, {**self._environment.values, **rules.process})
            try:
                yield code
            finally:
                self._is_spoilt |= code.is_spoilt

    @contextlib.contextmanager
    def _arranged(self, rules: StateRules, task_for: TaskFor) -> Iterator[None]:
        # A process has each of the notebook's classes once, and it may be the kernel, or serve other jobs.
        theirs = _attributes(known_classes(self._parcel.label.classes))
        try:
            is_stale = self._is_spoilt or self._saved not in (None, rules.saved)
            if self._code is None or (rules.uses and is_stale):
                self._load()
            else:
                _reinstate(self._classes)
            assert self._code
            if rules.uses:
                self._prepare(self._code, rules, task_for)
            with _forkable(self._code.variables.code):
                yield
        finally:
            self._classes = _attributes(self._classes)
            _reinstate(theirs)

    def _load(self) -> None:
        copies_large, self._code = bool(self._code and self._code.copies_large), None
        self._environment.forget_modules()
        try:
            variables, classes = self._parcel.load()
        except (ImportError, AttributeError) as error:
            reason = f"{self._worker} cannot load the job's code ({error})"
            raise TaskFailed(Failure(f"{reason}; every worker needs the notebook's packages")) from None
        self._code, self._classes = Code(variables, self._parcel.label.programs), {cls: {} for cls in classes}
        self._code.copies_large = copies_large
        self._is_ready, self._is_spoilt, self._saved = False, False, None

    def _prepare(self, code: Code, rules: StateRules, task_for: TaskFor) -> None:
        was_spoilt, self._is_spoilt = self._is_spoilt, True  # until nothing can fail half way
        if not self._is_ready:
            self._initialize(code, task_for)
        if rules.saved and not self._saved:
            with rules.saved.open() as stream:
                code.carried, self._saved = set(take_up(code.variables, stream)), rules.saved
        self._is_ready, self._is_spoilt = True, was_spoilt
        self._apply(rules, only_this_thread=False)

    def _initialize(self, code: Code, task_for: TaskFor) -> None:
        self._apply(StateRules(), only_this_thread=False)  # importing a library may have drawn a number
        if imports := self._parcel.label.imports:
            for name in imports:
                with contextlib.suppress(Exception):  # the function meets it again, and is blamed
                    importlib.import_module(name)
            Captures([sys.modules[name] for name in sorted(self._environment.modules())], code.variables)
        if self._initialized is None:
            with _forkable(code.variables.code):
                code.initialize(task_for)
            self._initialized = code.initialized
            self._environment.keep_changes()
        code.initialized = self._initialized
        code.variables.put(self._initialized)

    def _apply(self, rules: StateRules, only_this_thread: bool) -> None:
        values = {**self._environment.values, **rules.process}
        for name, setting in SETTINGS.items():
            if setting.per_thread or (name in PROCESS_STATE and not only_this_thread):
                setting.ensure(values[name])


def _attributes(classes: Iterable[type]) -> dict[type, dict[str, Any]]:
    return {cls: dict(vars(cls)) for cls in classes}


def _reinstate(classes: dict[type, dict[str, Any]]) -> None:
    for cls, attributes in classes.items():
        for name in vars(cls).keys() - attributes.keys():
            if not name.endswith("_"):
                delattr(cls, name)
        for name, value in attributes.items():
            if name not in vars(cls) or vars(cls)[name] is not value:
                setattr(cls, name, value)


@contextlib.contextmanager
def _forkable(code: list[Any]) -> Iterator[None]:
    """`multiprocessing` names a function by its module, which only the notebook has."""
    _inherited.update(
        {_name(part): part for part in code if isinstance(part, FunctionType | CachedFunction | type)}
    )
    ForkingPickler.reducer_override = _by_identity  # type: ignore[method-assign]
    try:
        yield
    finally:
        del ForkingPickler.reducer_override
        _inherited.clear()


def _name(part: Any) -> tuple[int, str]:
    return id(part), f"{getattr(part, '__module__', '')}:{getattr(part, '__qualname__', '')}"


def _by_identity(pickler: object, value: object) -> Reduced:
    is_ours = callable(value) and _name(value) in _inherited
    return (_inherit, _name(value)) if is_ours else NotImplemented


def _inherit(identity: int, name: str) -> Any:
    """A process that was spawned, and not forked, can still import one of the user's modules."""
    return _inherited.get((identity, name)) or imported(*name.split(":"))
