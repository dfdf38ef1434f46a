"""Sorts each list of a column."""

from __future__ import annotations

import numpy as np
import polars as pl

from mr_magics.compiler.ir import INT
from mr_magics.compiler.runtime.lists import Integers, Lists, integers


def sort_each(lists: Lists) -> Lists:
    """The items are text, integers or tuples of them."""
    items, owners = lists.flat(), lists.owners()
    leaves = _leaves(items)
    ranks = _ranks(owners, leaves[0])
    if ranks is None:
        return Lists(items.gather(_order([pl.Series(owners), *leaves])), lists.lengths)
    order = np.argsort(ranks)
    ranks = ranks[order]
    ties = np.flatnonzero(ranks[1:] == ranks[:-1])
    if len(leaves) > 1 and len(ties):
        tied = np.union1d(ties, ties + 1)
        rows = order[tied]
        order[tied] = rows[_order([pl.Series(ranks[tied]), *(leaf.gather(rows) for leaf in leaves[1:])])]
    return Lists(items.gather(order), lists.lengths)


def _ranks(owners: Integers, leaf: pl.Series) -> Integers | None:
    """The list and a leading integer as one number, which sorts far faster than two columns."""
    if leaf.dtype != INT or leaf.is_empty():
        return None
    numbers = integers(leaf)
    span = int(numbers.max()) - int(numbers.min()) + 1
    return owners * span + (numbers - numbers.min()) if span * (int(owners[-1]) + 1) < 2**63 else None


def _leaves(items: pl.Series) -> list[pl.Series]:
    if not isinstance(items.dtype, pl.Struct):
        return [items]
    return [leaf for part in items.struct.unnest() for leaf in _leaves(part)]


def _order(by: list[pl.Series]) -> Integers:
    frame = pl.DataFrame({str(i): part for i, part in enumerate(by)})
    return integers(frame.select(pl.arg_sort_by(frame.columns)).to_series())
