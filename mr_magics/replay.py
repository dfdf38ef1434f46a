"""Runs the function that failed a job on the record that it failed on, in this process."""

from __future__ import annotations

from dataclasses import replace

from mr_magics import settings
from mr_magics.batch import Groups, PairBatch
from mr_magics.engine.code.built import BuiltStep
from mr_magics.engine.code.in_kernel import KernelCode
from mr_magics.engine.code.languages import build
from mr_magics.errors import Failure
from mr_magics.programs.program import Programs
from mr_magics.programs.sink import ColumnSink
from mr_magics.settings import Settings
from mr_magics.task import Task


def can_replay(failure: Failure) -> bool:
    return failure.role.startswith(("mapper", "combiner", "reducer", "worker_init"))


def replay(step: BuiltStep, failure: Failure) -> None:
    """Raises the user's own exception, for a debugger. Returns if the record does not fail this time."""
    built, number = _interpreted(step), failure.step or 1
    kernel = KernelCode([built.programs], {number: built}, settings.current())
    with kernel.entered(), kernel.phase(number, 0, "map") as code:
        if failure.role != "worker_init":
            _call(code.programs[0], built, failure)


def _call(programs: Programs, step: BuiltStep, failure: Failure) -> None:
    key, record = replace(failure, pair=failure.encoded_pair or failure.pair).load_pair()
    task = Task(step=failure.step, conf=step.step.conf or {}, input_file=failure.file, in_kernel=True)
    if failure.role.startswith("mapper") and programs.mapper:
        pairs = Groups.of(key, [record] if failure.pair else []).frames[0]  # a hook has no record
        sink = ColumnSink(lambda pairs: None, task, grouped=programs.reducer is not None)
        programs.mapper.run([PairBatch(pairs, file=failure.file)], sink, task)
    elif failure.role == "combiner" and programs.combiner:
        programs.combiner.combine(Groups.of(key, record or []).frames[0], task)
    elif programs.reducer:
        programs.reducer.run(
            [Groups.of(key, record)] if record else [], ColumnSink(lambda pairs: None, task), task
        )


def _interpreted(built: BuiltStep) -> BuiltStep:
    if built.step.script is not None:
        return built
    return build(built.step, Settings(compile="none"))[0]
