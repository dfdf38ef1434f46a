"""Expressions, and the targets that they are assigned to."""

from __future__ import annotations

import ast
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from mr_magics.compiler.ir import FALSE, NULL, STR, TRUE, Const, Term, narrowed, negate
from mr_magics.compiler.lowering import calls
from mr_magics.compiler.lowering.frame import Frame, located
from mr_magics.compiler.rules import lists, subscripts, text
from mr_magics.compiler.rules.comparisons import identical, truth
from mr_magics.compiler.rules.mappings import Members
from mr_magics.compiler.rules.table import apply, as_constant, perform
from mr_magics.compiler.source import Unsupported
from mr_magics.compiler.values import Choice, Items, Record, Value, View, constant, term

OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_CONVERSIONS = {ord("s"): str, ord("r"): repr}


def evaluate(frame: Frame, expression: ast.expr) -> Value:
    with located(expression):
        return keepable(iterable(frame, expression))


def keepable(value: Value) -> Value:
    if isinstance(value, View) and value.once:
        raise Unsupported("is an iterator that is kept for later")
    return value


def iterable(frame: Frame, expression: ast.expr) -> Value:
    """The value, which may be an iterator, for something that uses it up at once."""
    with located(expression):
        return _evaluate(frame, expression)


def test(frame: Frame, expression: ast.expr) -> Term:
    """The truth of an expression, for which the types of `a or b` need not agree."""
    with located(expression):
        match expression:
            case ast.UnaryOp(ast.Not(), operand):
                return negate(test(frame, operand))
            case ast.BoolOp(op, [first, *rest]) if rest:
                going_on = test(frame, first) if isinstance(op, ast.And) else negate(test(frame, first))
                stopped = FALSE if isinstance(op, ast.And) else TRUE
                others = ast.copy_location(ast.BoolOp(op, rest), expression) if rest[1:] else rest[0]
                return term(frame.b.branch(going_on, lambda: test(frame, others), lambda: stopped))
        return truth(frame.b, evaluate(frame, expression))


def assign(frame: Frame, target: ast.expr, value: Value) -> None:
    match target:
        case ast.Name(name):
            frame.b.variables[name] = keepable(value)
        case ast.Tuple(targets) | ast.List(targets):
            star = next((i for i, part in enumerate(targets) if isinstance(part, ast.Starred)), None)
            parts = frame.b.cases(value, lambda whole: subscripts.unpack(frame.b, whole, len(targets), star))
            assert isinstance(parts, Items)
            for part, item in zip(targets, parts.items, strict=True):
                assign(frame, part.value if isinstance(part, ast.Starred) else part, item)
        case _:
            raise Unsupported("changes an object", target)


def _evaluate(frame: Frame, expression: ast.expr) -> Value:
    b = frame.b
    match expression:
        case ast.Constant(literal):
            return Const(literal)
        case ast.Name(name):
            return frame.read(name)
        case ast.Attribute(owner, name):
            return b.cases(evaluate(frame, owner), lambda value: calls.attribute(value, name))
        case ast.Call():
            return _call(frame, expression)
        case ast.Subscript(whole, ast.Slice(start, stop, step)):
            parts = [evaluate(frame, part) if part else NULL for part in (whole, start, stop, step)]
            return subscripts.sliced(b, *parts)
        case ast.Subscript(whole, index):
            return _subscript(frame, evaluate(frame, whole), evaluate(frame, index))
        case ast.BinOp(left, op, right) if type(op) in OPERATORS:
            return perform(b, OPERATORS[type(op)], evaluate(frame, left), evaluate(frame, right))
        case ast.UnaryOp(ast.Not()):
            return test(frame, expression)
        case ast.UnaryOp(sign, operand) if type(sign) in OPERATORS:
            return perform(b, OPERATORS[type(sign)], evaluate(frame, operand))
        case ast.BoolOp(joint, operands):
            return _and_or(frame, joint, operands)
        case ast.Compare(left, ops, others):
            return _chain(frame, evaluate(frame, left), ops, others)
        case ast.IfExp(condition, yes, no):
            return b.branch(test(frame, condition), lambda: evaluate(frame, yes), lambda: evaluate(frame, no))
        case ast.NamedExpr(target, assigned):
            assign(frame, target, value := evaluate(frame, assigned))
            return value
    return _display(frame, expression)


def _display(frame: Frame, expression: ast.expr) -> Value:
    b = frame.b
    match expression:
        case ast.Tuple(parts) | ast.List(parts):
            kind = tuple if isinstance(expression, ast.Tuple) else list
            return Items(kind, tuple(evaluate(frame, part) for part in parts))
        case ast.Set(parts):
            return Const(Members(constant(term(evaluate(frame, part)), object) for part in parts))
        case ast.Dict(keys, parts) if all(keys):
            pairs = [
                (evaluate(frame, key), evaluate(frame, part))
                for key, part in zip(keys, parts, strict=True)
                if key
            ]
            return _dict({constant(term(key), object): value for key, value in pairs})
        case ast.JoinedStr(parts):
            return text.concatenate(*(text.text(evaluate(frame, part)) for part in parts))
        case ast.FormattedValue(shown, conversion, spec) if conversion != ord("a"):
            value = evaluate(frame, shown)
            value = perform(b, _CONVERSIONS[conversion], value) if conversion in _CONVERSIONS else value
            return perform(b, format, value, *([evaluate(frame, spec)] if spec else []))
        case ast.ListComp() | ast.GeneratorExp():
            if any(isinstance(part, ast.NamedExpr) for part in ast.walk(expression)):
                raise Unsupported("assigns a variable inside a comprehension")
            items = _comprehension(frame, expression.elt, expression.generators)
            return items if isinstance(expression, ast.ListComp) else View(items)
    raise Unsupported


def _dict(entries: dict[Any, Value]) -> Value:
    if all(Const(key).dtype == STR for key in entries):
        return Record(tuple(entries), tuple(entries.values()))
    return Const({key: constant(as_constant(value), object) for key, value in entries.items()})


def _subscript(frame: Frame, whole: Value, index: Value) -> Value:
    options = [option for _, option in whole.options] if isinstance(whole, Choice) else [whole]
    if any(isinstance(getattr(option, "value", None), defaultdict) for option in options):
        raise Unsupported("may add to a defaultdict")
    return perform(frame.b, operator.getitem, whole, index)


def _call(frame: Frame, call: ast.Call) -> Value:
    callee = call.func
    target = evaluate(frame, callee.value if isinstance(callee, ast.Attribute) else callee)
    args = [iterable(frame, argument) for argument in call.args]
    keywords = {keyword.arg or "": evaluate(frame, keyword.value) for keyword in call.keywords}
    if "" in keywords:
        raise Unsupported
    if isinstance(callee, ast.Attribute):
        return frame.b.cases(
            target, lambda receiver: calls.call_method(frame, receiver, callee.attr, args, keywords)
        )
    return frame.b.cases(target, lambda function: calls.call(frame, function, args, keywords))


def _and_or(frame: Frame, joint: ast.boolop, operands: Sequence[ast.expr]) -> Value:
    first = evaluate(frame, operands[0])
    if len(operands) == 1:
        return first
    going_on = truth(frame.b, first) if isinstance(joint, ast.And) else negate(truth(frame.b, first))
    return frame.b.branch(going_on, lambda: _and_or(frame, joint, operands[1:]), lambda: frame.b.read(first))


def _chain(frame: Frame, left: Value, ops: Sequence[ast.cmpop], others: Sequence[ast.expr]) -> Value:
    b, op, right = frame.b, ops[0], evaluate(frame, others[0])
    if isinstance(op, ast.Is | ast.IsNot):
        holds = term(apply(b, identical, None, [left, right]))
    elif isinstance(op, ast.In | ast.NotIn):
        holds = term(perform(b, operator.contains, right, left))
    else:
        holds = term(perform(b, OPERATORS[type(op)], left, right))
    holds = negate(holds) if isinstance(op, ast.IsNot | ast.NotIn) else holds
    if len(ops) == 1:
        return holds
    return b.branch(holds, lambda: _chain(frame, right, ops[1:], others[1:]), lambda: FALSE)


def _comprehension(frame: Frame, element: ast.expr, clauses: Sequence[ast.comprehension]) -> Any:
    b = frame.b
    source = b.cases(iterable(frame, clauses[0].iter), lists.sequence)

    def element_for(item: Value) -> Value:
        before = dict(b.variables)
        assign(frame, clauses[0].target, item)
        result = evaluate(frame, element)
        b.variables = before
        return result

    def produce() -> Value:
        for clause in clauses:
            items = source if clause is clauses[0] else iterable(frame, clause.iter)
            assign(frame, clause.target, lists.enter(b, lists.as_list(items)))
            for condition in clause.ifs:
                holds = test(frame, condition)
                b.scope = narrowed(b.scope, holds)
        return evaluate(frame, element)

    if clauses[1:] or clauses[0].ifs:
        return lists.collect(b, produce)
    return lists.mapped(b, source, element_for)
