"""A step as programs, whatever its language."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, runtime_checkable

from mr_magics.engine.code.step import Step
from mr_magics.errors import UsageError
from mr_magics.formats.plan import InputPlan
from mr_magics.programs.program import Programs
from mr_magics.programs.value_order import ValueOrder
from mr_magics.settings import Settings


@dataclass(frozen=True)
class BuiltStep:
    step: Step  # for its options
    programs: Programs
    title: str
    source: str = ""
    roots: Sequence[object] = ()  # the user's functions and classes, whose variables must travel
    attempts: Mapping[str, int] = field(default_factory=dict)  # by phase, in place of the setting
    log: str = ""  # the first lines of the job's log
    emits_lines: bool = False  # its pairs are a command's lines, which text output leaves as they are
    adapt_input: Callable[[InputPlan], InputPlan] | None = None  # for a mapper that reads files its own way
    keep_lines: Callable[[], None] | None = None  # tells the programs that their result goes to a text folder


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
