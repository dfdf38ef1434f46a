"""What a worker holds for a job: a folder and settings for its tasks, and one copy of its code.

Both are process-wide, and a worker may have several threads and serve several jobs. So a task borrows them:
first the process (`Workspace.entered`), and then the copy of the code (`JobCode.lent`).
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import shutil
import sys
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from multiprocessing.reduction import ForkingPickler
from types import FunctionType
from typing import Any

import psutil

from mr_magics.compiler import host
from mr_magics.core.errors import Failure, TaskCancelled, TaskFailed
from mr_magics.core.pickling import known_classes
from mr_magics.core.task import TaskContext
from mr_magics.engine.plan.stages import StepSpec
from mr_magics.engine.shipping.bundle import CodeBundle
from mr_magics.engine.shipping.captures import Captures, imported
from mr_magics.engine.shipping.environment import SETTINGS, KernelEnvironment
from mr_magics.engine.shipping.pickler import CachedFunction, Reduced
from mr_magics.engine.shipping.state import take_up
from mr_magics.engine.shipping.task_code import PROCESS_STATE, Code, StateRules, TaskCode
from mr_magics.engine.shipping.variables import Key
from mr_magics.engine.worker.messages import JobSpec
from mr_magics.engine.worker.printing import capturing
from mr_magics.storage.location import Location

TaskFor = Callable[[StepSpec], TaskContext]

_GARBAGE_BYTES = 16 << 20


class SharedProcessLock:
    """The threads of one party, such as a job, go together. The first arranges, and the last undoes it."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._party, self._borrowers = "", 0
        self._waiting: list[str] = []
        self._undo = contextlib.ExitStack()

    @contextlib.contextmanager
    def borrowed(
        self,
        party: str,
        arrange: Callable[[], contextlib.AbstractContextManager[None]],
        check: Callable[[], None],
    ) -> Iterator[None]:
        with self._changed:
            self._wait_for_turn(party, check)
            if not self._borrowers:
                self._undo.enter_context(arrange())
            self._party, self._borrowers = party, self._borrowers + 1
        try:
            yield
        finally:
            with self._changed:
                self._borrowers -= 1
                if not self._borrowers:
                    self._undo.close()
                self._changed.notify_all()

    def _wait_for_turn(self, party: str, check: Callable[[], None]) -> None:
        self._waiting.append(party)
        try:
            while self._waiting[0] != party or (self._borrowers and self._party != party):
                self._changed.wait(0.1)
                check()
        finally:
            self._waiting.remove(party)


_workspaces: dict[str, Workspace] = {}
_released: deque[str] = deque(maxlen=1000)  # a stopped job's task may arrive after its end
_lock, _process_lock = threading.Lock(), SharedProcessLock()
_tidy_size = 0


def workspace_for(job: JobSpec, worker: str, local_folder: str) -> Workspace:
    with _lock:
        if job.id in _released:
            raise TaskCancelled
        if job.id not in _workspaces:
            _workspaces[job.id] = Workspace(job, worker, local_folder)
        return _workspaces[job.id]


def release(job_id: str) -> None:
    _released.append(job_id)
    if job_id in _workspaces:
        shutil.rmtree(_workspaces.pop(job_id).folder, ignore_errors=True)
        host.end_job()
        collect_garbage()


def collect_garbage() -> None:
    """Code and its globals form cycles, which the collector notices by their number and not by their size."""
    global _tidy_size
    process = psutil.Process()
    if process.memory_info().rss > _tidy_size + _GARBAGE_BYTES:
        gc.collect()
        _tidy_size = process.memory_info().rss


class Workspace:
    def __init__(self, job: JobSpec, worker: str, local_folder: str) -> None:
        self._job, self._environment = job, KernelEnvironment(job.environment)
        os.makedirs(job.local_folder or local_folder, mode=0o700, exist_ok=True)
        self.folder = os.path.join(job.local_folder or local_folder, f"{job.id}-{uuid.uuid4().hex[:8]}")
        self._bundle = CodeBundle(job.code, self.folder)
        self.code = JobCode(self._bundle, self._environment, worker)
        os.mkdir(self.folder, mode=0o700)

    @contextlib.contextmanager
    def entered(self, check: Callable[[], None]) -> Iterator[None]:
        with _process_lock.borrowed(self._job.id, self._arranged, check), self._environment.in_thread():
            yield

    @contextlib.contextmanager
    def _arranged(self) -> Iterator[None]:
        job, bundle, is_ours = self._job, self._bundle, bool(self._job.local_folder)
        folder = job.folder if os.path.isdir(job.folder) else self.folder
        if bundle.manifest.files and not (is_ours and bundle.manifest.files_are_in_place):
            folder = bundle.unpack_files()
        paths = [folder] if is_ours else [bundle.modules_folder, folder]
        with capturing(), contextlib.chdir(folder), self._environment.in_process(paths):
            yield


class JobCode:
    """The user's functions and variables, loaded once and again only after a task has changed them."""

    def __init__(self, bundle: CodeBundle, environment: KernelEnvironment, worker: str) -> None:
        self._bundle, self._environment, self._worker = bundle, environment, worker
        self._copy_lock = SharedProcessLock()
        self._code: Code | None = None
        self._classes: dict[type, dict[str, Any]] = {}  # each with its attributes
        self._is_ready = self._is_spoilt = False
        self._saved: Location | None = None
        self._initialized: dict[Key, Any] | None = None

    @contextlib.contextmanager
    def lent(self, rules: StateRules, task_for: TaskFor, check: Callable[[], None]) -> Iterator[TaskCode]:
        """Threads share the copy, unless their task could change it."""
        party = (
            uuid.uuid4().hex if rules.may_change or rules.in_order else f"{bool(rules.uses)} {rules.saved}"
        )
        with self._copy_lock.borrowed(party, partial(self._arranged, rules, task_for), check):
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
        theirs = _attributes(known_classes(self._bundle.manifest.classes))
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
            variables, classes = self._bundle.load()
        except (ImportError, AttributeError) as error:
            reason = f"{self._worker} cannot load the job's code ({error})"
            raise TaskFailed(Failure(f"{reason}; every worker needs the notebook's packages")) from None
        self._code, self._classes = (
            Code(variables, self._bundle.manifest.programs),
            {cls: {} for cls in classes},
        )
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
        if imports := self._bundle.manifest.imports:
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


_inherited: dict[tuple[int, str], Any] = {}  # the running job's functions and classes, which a fork also has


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
