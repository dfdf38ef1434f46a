"""Runs a plan's steps, and puts the pairs in the order that the plain loop would emit them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from mr_magics import columns, counters
from mr_magics.compiler.ir import INT, Bail, Const, Count, Emit, Plan, Step, node
from mr_magics.compiler.runtime import memory
from mr_magics.compiler.runtime.lists import Column, Integers, integers
from mr_magics.compiler.runtime.rows import Records, Rows


class Output:
    """What a plan gives for some records, but for the `bailed` ones, which the interpreter must run."""

    def __init__(self, plan: Plan, height: int, inputs: Mapping[str, Column], room: int) -> None:
        memory.room.set(room)
        self._records = Records(height, inputs)
        try:
            self._run(plan)
        finally:
            self._records.release()

    def _run(self, plan: Plan) -> None:
        reached = [(step, self._records.within(step.scope)) for step in plan.steps]
        reached = [(step, rows) for step, rows in reached if rows.height]
        self._failed = np.zeros(self._records.height, bool)
        for step, rows in reached:
            if isinstance(step, Bail):
                self._failed[rows.rows_of(self._records)] = True
        self.counts: Counter[counters.Name] = Counter()
        for step, rows in reached:
            if isinstance(step, Count):
                self._count(step, rows)
        self._emit([(step, rows) for step, rows in reached if isinstance(step, Emit)])

    @cached_property
    def bailed(self) -> Integers:
        return np.flatnonzero(self._failed)

    def _count(self, step: Step, rows: Rows) -> None:
        group, name, amount = step.args
        if isinstance(group, Const) and isinstance(name, Const) and isinstance(amount, Const):
            if times := int((~self._failed[rows.rows_of(self._records)]).sum()):
                self.counts[group.value, name.value] += times * amount.value
            return
        frame = pl.DataFrame(dict(zip(("group", "name", "n"), map(rows.series, step.args), strict=True)))
        kept = frame.filter(~self._failed[rows.rows_of(self._records)])
        for *counter, total in kept.group_by("group", "name").agg(pl.col("n").cast(pl.Int128).sum()).rows():
            self.counts[counter[0], counter[1]] += total

    def _emit(self, emits: Sequence[tuple[Step, Rows]]) -> None:
        frames = [columns.pair_frame(*map(rows.series, step.args)) for step, rows in emits]
        memory.reserve(sum(map(columns.size_of, frames)))
        self.pairs = columns.concat(frames) if frames else columns.pair_frame(pl.Series(), pl.Series())
        self.owners = np.zeros(0, np.int64)  # the record of each pair, if any record bailed
        if len(emits) > 1 or (emits and len(self.bailed)):
            owners = np.concatenate([rows.rows_of(self._records) for _, rows in emits])
            order = np.argsort(_turns(owners, emits), kind="stable")
            order = order[~self._failed[owners[order]]]
            self.pairs, self.owners = self.pairs[order], owners[order]


def _turns(owners: Integers, emits: Sequence[tuple[Step, Rows]]) -> Integers:
    """A number for each pair, whose digits are its record, then each enclosing loop and the position in it.

    Pairs with equal numbers are in order already.
    """
    places = [_place(step, rows) for step, rows in emits]
    turns, span = owners, int(owners.max()) + 1
    for level in range(max(map(len, places)) - 1):
        digits = np.concatenate(
            [
                np.broadcast_to(place[level] if level < len(place) else 0, rows.height)
                for place, (_, rows) in zip(places, emits, strict=True)
            ]
        )
        base = int(digits.max()) + 1
        turns, span = turns * base + digits, span * base
    if span >= 2**63:
        raise memory.TooLarge(math.inf)
    return turns


def _place(step: Step, rows: Rows) -> list[int | Integers]:
    place: list[int | Integers] = []
    for each in (clause for clause in step.scope if clause.op == "each"):
        place += [each.options["number"], integers(rows.evaluate(node("position", INT, each)))]
    return [*place, step.number]
