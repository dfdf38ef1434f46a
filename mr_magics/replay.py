"""Runs the function that failed a job on the record that it failed on, in this process."""

from __future__ import annotations

from dataclasses import replace

from mr_magics.batch import Groups, PairBatch
from mr_magics.engine.code.built import BuiltStep
from mr_magics.engine.code.languages import build
from mr_magics.engine.code.packing import copy_here
from mr_magics.engine.code.variables import uses_of
from mr_magics.errors import Failure
from mr_magics.programs.program import Programs
from mr_magics.programs.sink import Sink
from mr_magics.settings import Settings
from mr_magics.task import Task


def can_replay(failure: Failure) -> bool:
    return failure.role.startswith(("mapper", "combiner", "reducer"))


def replay(step: BuiltStep, failure: Failure) -> None:
    """Raises the user's own exception, for a debugger. Returns if the record does not fail this time."""
    programs = copy_here(_interpreted(step), uses_of(step.roots))
    key, record = replace(failure, pair=failure.encoded_pair or failure.pair).load_pair()
    task = Task(step=failure.step, conf=step.step.conf or {}, input_file=failure.file, in_kernel=True)
    if failure.role.startswith("mapper") and programs.mapper:
        pairs = Groups.of(key, [record] if failure.pair else []).frames[0]  # a hook has no record
        sink = Sink(lambda pairs: None, task, grouped=programs.reducer is not None)
        programs.mapper.run([PairBatch(pairs, file=failure.file)], sink, task)
    elif failure.role == "combiner" and programs.combiner:
        programs.combiner.combine(Groups.of(key, record or []).frames[0], task)
    elif programs.reducer:
        programs.reducer.run([Groups.of(key, record)] if record else [], Sink(lambda pairs: None, task), task)


def _interpreted(built: BuiltStep) -> Programs:
    if built.step.script is not None:
        return built.programs
    return build(built.step, Settings(compile="none"), None)[0].programs
