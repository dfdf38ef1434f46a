"""Where rules are registered, and how one is applied."""

from __future__ import annotations

import inspect
import re
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from mr_magics.compiler.builder import Builder
from mr_magics.compiler.ir import DTYPE_OF, STR, Const
from mr_magics.compiler.source import Unsupported
from mr_magics.compiler.values import Items, Object, Record, Value, dtype, is_list

Rule = Callable[..., Value]
R = TypeVar("R", bound=Rule)

FUNCTIONS: dict[Any, Rule] = {}
METHODS: dict[tuple[type, str], Rule] = {}
DICTS = dict, OrderedDict, Counter, defaultdict
_DICT_VIEWS: tuple[type, ...] = type({}.keys()), type({}.values()), type({}.items())
_DATA = {*DTYPE_OF, *DICTS, *_DICT_VIEWS, tuple, list, set, frozenset, range, re.Pattern, re.RegexFlag}
_signature = cache(inspect.signature)


def function(*callables: Any) -> Callable[[R], R]:
    def register(rule: R) -> R:
        FUNCTIONS.update(dict.fromkeys(callables, rule))
        return rule

    return register


def method(owner: type, *names: str) -> Callable[[R], R]:
    def register(rule: R) -> R:
        METHODS.update({(owner, name): rule for name in names})
        return rule

    return register


def has_rule(callee: object) -> bool:
    return any(callee is known for known in FUNCTIONS)


def owner_of(value: Value) -> type | None:
    """The type whose methods the value has."""
    if dtype(value) == STR:
        return str
    if is_list(value) or isinstance(value, Items):
        return list
    if isinstance(value, Const):
        return dict if type(value.value) in DICTS else type(value.value)
    return dict if isinstance(value, Record) else type(value) if isinstance(value, Object) else None


def is_data(value: object) -> bool:
    """Whether it is a constant that can be used while compiling without running any of the user's code."""
    return isinstance(value, Const) and type(value.value) in _DATA


def as_constant(value: Value) -> Value:
    """A tuple, list or dict of constants as one constant. Anything else is unchanged."""
    if not isinstance(value, Items | Record):
        return value
    parts: list[Any] = list(map(as_constant, value.items))
    if not all(map(is_data, parts)):
        return value
    items = [part.value for part in parts]
    return Const(
        value.kind(items) if isinstance(value, Items) else dict(zip(value.names, items, strict=True))
    )


def apply(
    b: Builder,
    rule: Rule,
    real: Callable[..., Any] | None,
    args: Sequence[Value],
    keywords: Mapping[str, Value] = {},
) -> Value:
    """The rule for each type that the arguments may have. On constants, the `real` operation runs now."""

    def apply_once(*values: Value) -> Value:
        known: list[Any] = list(map(as_constant, values))
        if real and all(map(is_data, known)):
            plain = [part.value for part in known]
            try:
                result = real(*plain[: len(args)], **dict(zip(keywords, plain[len(args) :], strict=True)))
            except Exception:
                b.bail()
            if not isinstance(result, Iterator):
                return Const(result)
        positional, named = values[: len(args)], dict(zip(keywords, values[len(args) :], strict=True))
        try:
            _signature(rule).bind(b, *positional, **named)
        except TypeError:
            raise Unsupported("is not supported with these arguments") from None
        return rule(b, *positional, **named)

    return b.all_cases([*args, *keywords.values()], apply_once)


def perform(b: Builder, operation: Callable[..., Any], *args: Value) -> Value:
    """A builtin, or a function of `operator`."""
    return apply(b, FUNCTIONS[operation], operation, args)
