"""`for` loops: unrolled over a few fixed items, else run once on a row for every item.

There a variable can pass from one round to the next in two ways: as a total, or as the previous item.
"""

from __future__ import annotations

import ast
import contextlib
import operator
from collections.abc import Callable

import polars as pl

from mr_magics.compiler.builder import Ended, Path
from mr_magics.compiler.ir import INT, NULL, Const, Node, node
from mr_magics.compiler.lowering import carried
from mr_magics.compiler.lowering.carried import names
from mr_magics.compiler.lowering.expressions import assign, iterable
from mr_magics.compiler.lowering.frame import Exits, Frame
from mr_magics.compiler.rules import lists
from mr_magics.compiler.rules.numbers import compare_numbers
from mr_magics.compiler.rules.packing import pack_uniform
from mr_magics.compiler.rules.table import perform
from mr_magics.compiler.source import Unsupported
from mr_magics.compiler.values import Items, Unset, Value, dtype, is_list, select, term, unpacked

Body = Callable[[], object]
_CARRIED = Unset(carried.CARRIED)


def lower_for(frame: Frame, loop: ast.For, body: Body, orelse: Body) -> None:
    for lazy in (part for part in ast.walk(loop.iter) if isinstance(part, ast.GeneratorExp)):
        if (names(ast.Load, lazy).keys() - names(ast.Store, lazy).keys()) & names(ast.Store, loop).keys():
            raise Unsupported("changes what its generator reads")

    def over(value: Value) -> Value:
        items = lists.sequence(value)
        if isinstance(items, Items):
            _unroll(frame, loop, items, body, orelse)
        elif loop.orelse:
            raise Unsupported("has an else")
        else:
            _expand(frame, loop, items, body)
        return NULL

    frame.b.cases(iterable(frame, loop.iter), over)


def _round(frame: Frame, exits: Exits, body: Body) -> list[Path]:
    """The paths that reach the end of one round."""
    frame.loops.append(exits)
    with contextlib.suppress(Ended):
        body()
        exits.continued.append(frame.b.path())
    frame.loops.pop()
    return exits.continued


def _unroll(frame: Frame, loop: ast.For, items: Items, body: Body, orelse: Body) -> None:
    b, start, returns = frame.b, frame.b.scope, len(frame.returned)
    left: list[Path] = []
    with contextlib.suppress(Ended):
        for item in items.items:
            assign(frame, loop.target, item)
            before, gone = b.scope, len(left) + len(frame.returned)
            paths = _round(frame, Exits(broken=left), body)
            b.join(before, paths, complete=gone == len(left) + len(frame.returned))
        orelse()
        left.append(b.path())
    b.join(start, left, complete=returns == len(frame.returned) and not loop.orelse)


def _expand(frame: Frame, loop: ast.For, items: Node, body: Body) -> None:
    b, before = frame.b, frame.b.path()
    assigned = names(ast.Store, loop.target, *loop.body)
    totals = [name for name in carried.totals(loop) if dtype(before.variables.get(name, NULL)) == INT]
    gains = {}
    with b.aside(), contextlib.suppress(Ended):
        b.variables.update(dict.fromkeys(assigned, _CARRIED) | dict.fromkeys(totals, Const(0)))
        item = lists.enter(b, items)
        start, each = b.scope, b.scope[-1]
        assign(frame, loop.target, item)
        for name, source in carried.previous_items(loop).items():
            b.variables[name] = _previous(
                frame, each, before.variables.get(name, Unset()), b.variables[source]
            )
        b.join(start, _round(frame, Exits(), body), complete=True)
        gains = {name: b.variables[name] for name in totals}
    b.variables.update(dict.fromkeys(assigned, _CARRIED))
    for name, gain in gains.items():
        if dtype(gain) == INT:
            total = perform(b, sum, node("collect", pl.List(INT), term(gain), each))
            b.variables[name] = perform(b, operator.add, before.variables[name], total)


def _previous(frame: Frame, each: Node, initial: Value, current: Value) -> Value:
    packed = pack_uniform(current)
    if is_list(packed) or not isinstance(packed, Node):
        return _CARRIED
    is_first = compare_numbers(frame.b, operator.eq, node("position", INT, each), Const(0))
    return select(is_first, initial, unpacked(node("previous", packed.dtype, each, packed)))
