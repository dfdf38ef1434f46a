"""Runs the function that failed a job on the record that it failed on, in this process."""

from __future__ import annotations

from dataclasses import replace

import polars as pl

from mr_magics import columns
from mr_magics.batch import Groups, PairBatch
from mr_magics.engine.code.languages import BuiltStep, build
from mr_magics.engine.code.packing import copy_here
from mr_magics.engine.code.variables import uses_of
from mr_magics.errors import Failure, UsageError
from mr_magics.programs.program import Programs
from mr_magics.programs.sink import Sink
from mr_magics.settings import Settings
from mr_magics.task import Task


def replay(step: BuiltStep, failure: Failure) -> None:
    """Raises the user's own exception, for a debugger. Returns if the record does not fail this time."""
    programs = copy_here(_interpreted(step), uses_of(step.roots))
    key, record = replace(failure, pair=failure.encoded_pair or failure.pair).load_pair()
    task = Task(step=failure.step, conf=step.step.conf or {}, input_file=failure.file, in_kernel=True)
    sink = Sink(
        lambda pairs: None, task, grouped=failure.role.startswith("mapper") and bool(programs.reducer)
    )
    values = [] if not failure.pair else [record] if failure.role == "mapper" else record or []
    pairs = columns.pair_frame(columns.encode([key] * len(values)), columns.encode(values))
    if failure.role.startswith("mapper") and programs.mapper:
        programs.mapper.run([PairBatch(pairs, file=failure.file)], sink, task)
    elif failure.role == "combiner" and programs.combiner:
        programs.combiner.combine(pairs, sink, task)
    elif failure.role.startswith("reducer") and programs.reducer:
        programs.reducer.run(
            [Groups(pairs["key"][:1], pl.Series([len(values)]), [pairs])] if values else [], sink, task
        )
    else:
        raise UsageError(
            "the job did not fail in a mapper, combiner or reducer, so there is nothing to replay"
        )


def _interpreted(built: BuiltStep) -> Programs:
    if built.step.script is not None:
        return built.programs
    return build(built.step, Settings(compile="none"), None)[0].programs
