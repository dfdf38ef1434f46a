"""A pipeline's run on a sample, for learning, debugging and unit tests."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from mr_magics import counters
from mr_magics.engine.code.in_kernel import KernelCode
from mr_magics.engine.failure_text import describe
from mr_magics.engine.graph import Node
from mr_magics.engine.planner import make_plan
from mr_magics.engine.tracer import TracedStep, Tracer
from mr_magics.errors import JobFailed, TaskFailed
from mr_magics.formats.dataframe_output import to_pandas
from mr_magics.formats.table import to_table
from mr_magics.settings import Settings
from mr_magics.snapshot import renderers

if TYPE_CHECKING:
    import pandas as pd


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
    plan = make_plan(node, replace(settings, compile="none"))
    code = KernelCode(plan.programs, plan.built, settings)
    tracer = Tracer(plan, code, records)
    try:
        with code.entered():
            for stage in plan.stages:
                tracer.run(stage)
        last = plan.stages[-1]
        tables = [to_table(pairs, last.schema) for pairs in tracer.results[last]]
    except TaskFailed as failed:
        raise JobFailed(describe(failed.failure), failed.failure) from None
    return Trace(tracer.steps, tracer.totals(), lambda: to_pandas(tables, last.schema))
