"""Statements, and whole functions."""

from __future__ import annotations

import ast
import contextlib
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import FunctionType

from mr_magics.compiler.builder import Ended
from mr_magics.compiler.ir import NULL, Const
from mr_magics.compiler.lowering.expressions import OPERATORS, assign, evaluate, iterable, keepable, test
from mr_magics.compiler.lowering.frame import Frame, inside, located
from mr_magics.compiler.lowering.loops import lower_for
from mr_magics.compiler.lowering.survey import check_fallback, imported
from mr_magics.compiler.rules import lists
from mr_magics.compiler.rules.context import emit
from mr_magics.compiler.rules.table import owner_of, perform
from mr_magics.compiler.source import Unsupported
from mr_magics.compiler.values import Items, Value, View, term

_DEEPEST_CALL = 8


def run_function(frame: Frame, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    b, definition = frame.b, frame.sources.of(frame.function)
    if definition.args.vararg or definition.args.kwarg:
        raise Unsupported("takes any number of arguments", definition)
    signature = inspect.signature(_bare(frame.function))
    try:
        given = signature.bind(*map(keepable, args), **keywords).arguments
    except TypeError:
        b.bail()
    start, variables = b.scope, b.variables
    b.variables = {
        name: given.get(name) or Const(known.default) for name, known in signature.parameters.items()
    }
    try:
        with contextlib.suppress(Ended):
            _block(frame, definition.body)
            _return(frame, None)
        return b.join(start, frame.returned, complete=True)
    finally:
        b.variables = variables


def _bare(function: FunctionType) -> FunctionType:
    """Without the `__wrapped__` or `__signature__` that would make it look like another function."""
    bare = FunctionType(function.__code__, {}, None, function.__defaults__, function.__closure__)
    bare.__kwdefaults__ = function.__kwdefaults__
    return bare


def inline(
    caller: Frame, helper: FunctionType, args: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    if caller.depth >= _DEEPEST_CALL:
        raise Unsupported("is recursive or too deeply nested")
    if inspect.isgeneratorfunction(helper):
        raise Unsupported("calls a generator")
    frame = replace(caller, function=helper, depth=caller.depth + 1, emits=False, returned=[], loops=[])
    with inside(helper):
        return run_function(frame, args, keywords)


def _block(frame: Frame, statements: Sequence[ast.stmt]) -> Value:
    for statement in statements:
        with located(statement):
            _statement(frame, statement)
    return NULL


def _statement(frame: Frame, statement: ast.stmt) -> None:
    b = frame.b
    match statement:
        case ast.Expr(ast.Yield(pair)) if pair and frame.emits:
            emit(b, evaluate(frame, pair))
        case ast.Expr(ast.YieldFrom(pairs)) if frame.emits:
            b.cases(iterable(frame, pairs), partial(_emit_all, frame))
        case ast.Expr(value):
            evaluate(frame, value)
        case ast.Assign(targets, value):
            result = evaluate(frame, value) if targets[1:] else iterable(frame, value)
            for target in targets:
                assign(frame, target, result)
        case ast.AnnAssign(target, _, value) if value:
            assign(frame, target, evaluate(frame, value))
        case ast.AugAssign(ast.Name(name), op, value) if type(op) in OPERATORS:
            before = b.cases(frame.read(name), term)  # a list would change in place
            after = perform(b, OPERATORS[type(op)], before, evaluate(frame, value))
            b.variables[name] = after
        case ast.If(condition, yes, no):
            b.branch(test(frame, condition), partial(_block, frame, yes), partial(_block, frame, no))
        case ast.For(_, _, body, orelse):
            lower_for(frame, statement, partial(_block, frame, body), partial(_block, frame, orelse))
        case ast.Try(body, handlers, orelse, []):  # a record that would raise goes to the interpreter
            check_fallback(frame.function, frame.sources, handlers)
            _block(frame, [*body, *orelse])
        case ast.Import() | ast.ImportFrom():
            b.variables.update({name: Const(found) for name, found in imported(statement).items()})
        case ast.Pass():
            pass
        case _:
            _leave(frame, statement)


def _leave(frame: Frame, statement: ast.stmt) -> None:
    b = frame.b
    match statement:
        case ast.Return(value) if all(loop.broken is not None for loop in frame.loops):
            _return(frame, value)
        case ast.Continue():
            frame.loops[-1].continued.append(b.path())
        case ast.Break() if (broken := frame.loops[-1].broken) is not None:
            broken.append(b.path())
        case ast.Return() | ast.Break():
            raise Unsupported("leaves a loop early")
        case ast.Raise():
            check_fallback(frame.function, frame.sources, [statement])
            b.bail()
        case ast.Assert(condition, message):
            check_fallback(frame.function, frame.sources, [message] if message else [])
            b.guard(test(frame, condition))
            return
        case _:
            raise Unsupported
    raise Ended


def _return(frame: Frame, value: ast.expr | None) -> None:
    result: Value = NULL
    if value and frame.emits and not inspect.isgeneratorfunction(frame.function):
        frame.b.cases(iterable(frame, value), partial(_emit_returned, frame))
    elif value:
        result = evaluate(frame, value)
    frame.returned.append(replace(frame.b.path(NULL if frame.emits else result), variables={}))


def _emit_returned(frame: Frame, result: Value) -> Value:
    if result == NULL:
        return NULL
    kind = result.kind if isinstance(result, Items) else owner_of(result)
    if kind is not list and not isinstance(result, View):
        raise Unsupported("returns something that is not a list of pairs")
    return _emit_all(frame, result)


def _emit_all(frame: Frame, pairs: Value) -> Value:
    b, items = frame.b, lists.sequence(pairs)
    if isinstance(items, Items):
        for pair in items.items:
            emit(b, pair)
    else:
        with b.aside(), contextlib.suppress(Ended):
            emit(b, lists.enter(b, items))
    return NULL
