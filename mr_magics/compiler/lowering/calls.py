"""Finds the rule or the helper function that a call stands for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import BuiltinMethodType, FunctionType, MethodDescriptorType
from typing import Any

from mr_magics.compiler.ir import NULL, Const, Node, narrowed
from mr_magics.compiler.lowering.frame import Frame, static_attribute
from mr_magics.compiler.rules import lists
from mr_magics.compiler.rules.comparisons import truth
from mr_magics.compiler.rules.table import FUNCTIONS, METHODS, apply, has_rule, owner_of
from mr_magics.compiler.source import MISSING, Unsupported
from mr_magics.compiler.values import Object, Value, View
from mr_magics.modules import is_installed

Keywords = Mapping[str, Value]


def attribute(owner: Value, name: str) -> Value:
    if isinstance(owner, Object):
        return owner.attribute(name)
    if isinstance(owner, Const):
        bound = (owner_of(owner), name) in METHODS
        found = getattr(owner.value, name) if bound else static_attribute(owner.value, name)
        if found is not MISSING:
            return Const(found)
    raise Unsupported


def is_helper(callee: object) -> bool:
    return isinstance(callee, FunctionType) and not is_installed(callee.__code__.co_filename)


def call_method(frame: Frame, receiver: Value, name: str, args: Sequence[Value], keywords: Keywords) -> Value:
    owner: Any = owner_of(receiver)
    if (owner, name) not in METHODS:
        return call(frame, attribute(receiver, name), args, keywords)

    def real(value: object, /, *rest: Any, **named: Any) -> Any:
        return getattr(value, name)(*rest, **named)

    return apply(frame.b, METHODS[owner, name], real, [receiver, *args], keywords)


def call(frame: Frame, target: Value, args: Sequence[Value], keywords: Keywords) -> Value:
    if not isinstance(target, Const):
        raise Unsupported
    callee = target.value
    if has_rule(callee):
        return apply(frame.b, FUNCTIONS[callee], callee, args, keywords)
    if callee is map and len(args) == 2 and not keywords:
        return View(lists.mapped(frame.b, args[1], lambda item: call(frame, args[0], [item], {})))
    if callee is filter and len(args) == 2 and not keywords:
        return View(_filtered(frame, *args))
    if isinstance(callee, BuiltinMethodType):  # such as `match = PATTERN.match`
        receiver = Const(callee.__self__)
        if (owner_of(receiver), callee.__name__) in METHODS:
            return call_method(frame, receiver, callee.__name__, args, keywords)
    is_of_str = isinstance(callee, MethodDescriptorType) and callee.__objclass__ is str  # such as `str.lower`
    if is_of_str and (str, callee.__name__) in METHODS:
        return apply(frame.b, METHODS[str, callee.__name__], callee, args, keywords)
    if is_helper(callee):
        return frame.inline(frame, callee, args, keywords)
    raise Unsupported


def _filtered(frame: Frame, test: Value, value: Value) -> Node:
    b, items = frame.b, lists.as_list(value)

    def produce() -> Value:
        item = lists.enter(b, items)
        holds = truth(b, item if test == NULL else call(frame, test, [item], {}))
        b.scope = narrowed(b.scope, holds)
        return item

    return lists.collect(b, produce)
