"""Running the user's code in the kernel: a pipeline on a sample, or a failed job up to its failure."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from mr_magics.core import counters, settings
from mr_magics.core.batch import Batch, Groups, PairBatch
from mr_magics.core.errors import Failure, JobFailed, TaskFailed, describe
from mr_magics.core.settings import Settings
from mr_magics.core.snapshot import renderers
from mr_magics.core.task import TaskContext
from mr_magics.engine.plan.graph import Node
from mr_magics.engine.plan.planner import make_plan
from mr_magics.engine.plan.stages import BuiltStep, Plan, StepRef, StepSpec
from mr_magics.engine.tracer import EMITTING_RECORDS, MOST_RECORDS, KernelRun, TracedStep, Tracer
from mr_magics.engine.worker.kernel import KernelAttempt, KernelCode
from mr_magics.engine.worker.map_task import FusedMappers, MapInput, to_frames
from mr_magics.engine.worker.reduce_task import ReducerRun
from mr_magics.formats.schema.table import to_pandas, to_table
from mr_magics.languages.registry import build
from mr_magics.programs.failures import failure_from
from mr_magics.storage.location import Location

if TYPE_CHECKING:
    import pandas as pd

_LINES_FOR_A_COMMAND = (EMITTING_RECORDS, 50, 500, MOST_RECORDS)  # tried in turn, until it has said enough

_failed_trace: tuple[float, Exception] | None = None


class Trace:
    """What each step did with a sample, and the result as `df`."""

    def __init__(
        self, steps: list[TracedStep], totals: counters.Counters, load: Callable[[], pd.DataFrame]
    ) -> None:
        self.steps, self.counters, self._load = steps, totals, load

    @cached_property
    def df(self) -> pd.DataFrame:
        return self._load()

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return renderers["trace"](self)

    def __repr__(self) -> str:
        return self._repr_mimebundle_()["text/plain"]


def trace_plan(node: Node, settings: Settings, records: int | None) -> Trace:
    global _failed_trace
    plan, _failed_trace = make_plan(node, replace(settings, compile="none"), build), None
    try:
        return _trace(plan, settings, records)
    except Exception as error:
        _failed_trace = time.time(), error
        raise


def failed_trace(since: float) -> Exception | None:
    """What the newest trace raised, if it did so after that time."""
    return _failed_trace[1] if _failed_trace and _failed_trace[0] > since else None


def _trace(plan: Plan, settings: Settings, records: int | None) -> Trace:
    last = plan.stages[-1]
    for lines in _LINES_FOR_A_COMMAND:
        with _in_kernel(plan, settings) as (kernel, folder):
            tracer = Tracer(plan, kernel, folder, records, lines)
            for stage in plan.stages:
                tracer.run(stage)
            tables = [to_table(pairs, last.schema) for pairs in tracer.results[last]]
        if not tracer.wants_more_lines:
            break
    return Trace(tracer.steps, tracer.totals(), lambda: to_pandas(tables, last.schema))


@contextlib.contextmanager
def _in_kernel(plan: Plan, settings: Settings) -> Iterator[tuple[KernelCode, Location]]:
    kernel = KernelCode(plan.programs, plan.built, settings)
    try:
        with tempfile.TemporaryDirectory(prefix="mr-trace-") as folder, kernel.entered():
            yield kernel, Location(folder)
    except TaskFailed as failed:
        raise JobFailed(describe(failed.failure), failed.failure) from None


# A failure, for the debugger


def can_replay(failure: Failure) -> bool:
    return failure.role.startswith(("mapper", "combiner", "reducer", "worker_init"))


def replay(step: BuiltStep, failure: Failure) -> None:
    """Raises the user's own exception, for a debugger. Returns if the record does not fail this time."""
    built, ref = _interpreted(step), StepRef(StepSpec(failure.step or 1, step.step.conf or {}), 0)
    kernel = KernelCode([built.programs], {ref.step.number: built}, settings.current())
    with kernel.entered():  # which calls worker_init
        if failure.role != "worker_init":
            phase = "reduce" if failure.role.startswith("reducer") else "map"
            _run_again(KernelAttempt(kernel, [ref], phase), ref, failure)


def is_same(error: BaseException, failure: Failure) -> bool:
    """Whether an error in the kernel is the one that a worker met."""
    here = error.failure if isinstance(error, TaskFailed) else failure_from(error, failure.role)

    def gist(one: Failure) -> str:
        return re.sub("0x[0-9a-f]+", "", one.reason.partition("\n")[0])

    return gist(here) == gist(failure)


def run_to_failure(plan: Plan, failure: Failure) -> None:
    """As `replay`, for a failure that takes more than its record: earlier ones, or all of a key's values."""
    plan = replace(plan, programs=[programs.interpreted("for the debugger") for programs in plan.programs])
    with _in_kernel(plan, settings.current()) as (kernel, folder), open(os.devnull, "w") as nowhere:
        run = KernelRun(plan, kernel, folder, combines=failure.role == "combiner")
        with contextlib.redirect_stdout(nowhere), contextlib.redirect_stderr(nowhere):  # the log has it
            for stage in plan.stages:
                run.run(stage)
                if failure.step in [ref.step.number for ref in stage.map_steps]:
                    return


def _run_again(attempt: KernelAttempt, ref: StepRef, failure: Failure) -> None:
    key, record = replace(failure, pair=failure.encoded_pair or failure.pair).load_pair()
    with attempt.code() as code:
        programs = code.programs[ref.programs]
        if failure.role.startswith("mapper"):
            pairs = Groups.of(key, [record] if failure.pair else []).frames[0]  # a hook has no record
            mappers = FusedMappers(attempt, code, [ref], to_frames(_discard, programs.reducer is not None))
            mappers.run(MapInput([_FailedRecord(pairs, failure.file)], [ref]))
        elif failure.role == "combiner" and programs.combiner:
            programs.combiner.combine(Groups.of(key, record or []).frames[0], attempt.task(ref.step))
        else:
            code.begin_split()
            ReducerRun(attempt, code, ref).run([Groups.of(key, record)] if record else [], _discard)


@dataclass(frozen=True)
class _FailedRecord:
    """As a split."""

    pairs: pl.DataFrame
    file: str | None
    size: int = 0

    def read(self, task: TaskContext) -> Iterator[Batch]:
        yield PairBatch(self.pairs, file=self.file)


def _discard(pairs: pl.DataFrame) -> None:
    pass


def _interpreted(built: BuiltStep) -> BuiltStep:
    if built.step.script is not None:
        return built
    return build(built.step, Settings(compile="none"))[0]
