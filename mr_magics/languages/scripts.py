"""A script that holds the functions of a step, and the options that go with it."""

from __future__ import annotations

from dataclasses import replace
from typing import Protocol, runtime_checkable

from mr_magics.core.errors import UsageError
from mr_magics.core.settings import Settings
from mr_magics.engine.plan.stages import BuiltStep
from mr_magics.programs.program import Programs
from mr_magics.programs.sorting import ValueOrder
from mr_magics.step import Step


@runtime_checkable
class Script(Protocol):
    """A step's `script` that builds its own programs."""

    def build(self, step: Step, settings: Settings) -> list[BuiltStep]: ...


def with_options(programs: Programs, step: Step) -> Programs:
    """Checks the options that need a reducer, and applies `sort_values`."""
    if programs.combiner and not programs.reducer:
        raise UsageError("a combiner needs a reducer; to use it as both, add: reducer = combiner")
    if step.sort_values and not programs.reducer:
        raise UsageError("sort_values orders a reducer's values, and this step has no reducer")
    if programs.reducer and step.reducers == 0:
        raise UsageError("reducers=0 leaves no task to run the reducer; remove one or the other")
    if not step.sort_values:
        return programs
    order = ValueOrder(step.sort_values if callable(step.sort_values) else None)
    return replace(programs, shuffle=order.shuffle, add_sort_columns=order.add_columns)
