"""A user's function with its plans, one for each shape of input, and the checks around running them."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import FunctionType
from typing import Any, cast

import polars as pl

from mr_magics import columns
from mr_magics.compiler.builder import Builder, Ended
from mr_magics.compiler.inputs import Shape
from mr_magics.compiler.ir import Bail, Plan
from mr_magics.compiler.lowering.appends import as_generator
from mr_magics.compiler.lowering.frame import Frame
from mr_magics.compiler.lowering.statements import inline, run_function
from mr_magics.compiler.lowering.survey import check_function, gather_helpers
from mr_magics.compiler.optimize import optimize
from mr_magics.compiler.rules.context import Context
from mr_magics.compiler.runtime.execute import Output
from mr_magics.compiler.runtime.lists import Column
from mr_magics.compiler.runtime.memory import TooLarge
from mr_magics.compiler.source import Sources, Unsupported
from mr_magics.compiler.values import Unset, Value
from mr_magics.counters import BUILT_IN_GROUPS
from mr_magics.programs.calls import UserFunction
from mr_magics.programs.sink import Sink
from mr_magics.task import BadRecords, Task

VERIFY_SETTING = "mr.compile.verify"
_LONGEST_REST = 64

Inputs = Mapping[str, Column]
"""The column "value"; and "key" and "file", if the function may read them."""


class Backoff:
    """After each miss in a row, twice as many batches go straight to the interpreter."""

    def __init__(self) -> None:
        self._rest, self._next_rest = 0, 2

    def is_resting(self) -> bool:
        self._rest -= 1
        return self._rest >= 0

    def hit(self) -> None:
        self._next_rest = 2

    def miss(self) -> None:
        self._rest, self._next_rest = self._next_rest, min(_LONGEST_REST, self._next_rest * 4)


class CompiledFunction:
    """Plans are made where they run, from the names as that process has them, and are never pickled."""

    def __init__(self, user: UserFunction, shapes: Mapping[str, Shape] | None) -> None:
        """Raises `Unsupported` if it cannot compile for these shapes or, without them, for any."""
        self._user, self._sources = user, Sources()
        self._function = cast(FunctionType, user.function)
        self._plans: dict[Any, Plan | None] = {}
        definition = self._sources.of(self._function)
        if not user.context:  # whose `write` would come before the returned pairs
            self._sources.replace(self._function, as_generator(definition))
        self._knows_types = shapes is not None
        gather_helpers(self._function, self._sources)
        # A plan may end early for want of the real `conf` or column names.
        if shapes is None or Bail(()) in self._lower(shapes, Task()).steps:
            check_function(self._function, self._sources)
        self.may_read_file_name = bool(user.context) and self._sources.mention("input_file")

    def explain(self) -> str:
        return "compiled" if self._knows_types else "compiled (where the types allow)"

    def plan_for(self, inputs: Inputs, task: Task) -> Plan | None:
        shapes = {name: Shape.of(column) for name, column in inputs.items()}
        key = tuple(shapes.items())
        if key not in self._plans:
            self._plans[key] = None
            with contextlib.suppress(Unsupported):
                self._plans[key] = self._lower(shapes, task)
        return self._plans[key]

    def run(self, plan: Plan, height: int, inputs: Inputs, task: Task) -> Output | None:
        """`None` if the plan broke, which is logged. Raises `TooLarge`."""
        try:
            return Output(plan, height, inputs, task.limits.buffer // 2)
        except TooLarge:
            raise
        except (Exception, pl.exceptions.PanicException) as error:
            self._give_up(plan, task, f"failed ({error!r})")
            return None

    def is_unverified(self, plan: Plan, task: Task) -> bool:
        return not plan.verified and task.is_on(VERIFY_SETTING)

    def verify(
        self, plan: Plan, output: Output, interpret: Callable[[Sink, Task], object], task: Task
    ) -> bool:
        """Whether the interpreter, on the records that did not bail, gives the same. It leaves no trace."""
        scratch = replace(
            task,
            counters=Counter(),
            bad_records=BadRecords(),
            skip_bad_records=2**62,
            on_progress=lambda share: None,
        )
        pairs: list[Any] = []
        sink = Sink(lambda frame: pairs.extend(columns.decode_pairs(frame)), scratch)
        interpret(sink, scratch)
        sink.flush()
        counts = {name: n for name, n in scratch.counters.items() if name[0] not in BUILT_IN_GROUPS}
        compiled = {name: n for name, n in output.counts.items() if name[0] not in BUILT_IN_GROUPS}
        same = not scratch.bad_records and counts == compiled
        plan.verified = same and repr(pairs) == repr(columns.decode_pairs(output.pairs))
        if not plan.verified:
            self._give_up(plan, task, "gave another result than the interpreter")
        return plan.verified

    def _give_up(self, plan: Plan, task: Task, problem: str) -> None:
        self._plans = {key: None if known is plan else known for key, known in self._plans.items()}
        task.log.write(f"The {self._user.role}'s compiled code {problem}, so it was interpreted.\n")

    def _lower(self, shapes: Mapping[str, Shape], task: Task) -> Plan:
        b = Builder()
        args: list[Value] = [
            shapes[name].value(name) if name in shapes else Unset() for name in ("key", "value")
        ]
        context = Context(shapes["file"].value("file") if "file" in shapes else None, task.conf)
        if self._user.context == "positional":
            args.append(context)
        keywords = {"context": context} if self._user.context == "keyword" else {}
        try:
            with contextlib.suppress(Ended):
                run_function(Frame(b, self._sources, self._function, inline), args, keywords)
            return optimize(b.plan)
        except Unsupported:
            raise
        except Exception as error:  # such as too deep a recursion; the interpreter can still run the job
            raise Unsupported(f"the compiler met {error!r}") from error
