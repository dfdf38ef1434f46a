"""The operators on numbers that take a few instructions. The others are in the library."""

from __future__ import annotations

import operator
from typing import Any

from mr_magics.compiler.native.lowering.flow import Flow
from mr_magics.compiler.native.lowering.ir import Word, float_word
from mr_magics.compiler.native.lowering.types import BOOL, FLOAT, INT
from mr_magics.compiler.native.lowering.values import Value, boolean, floating, integer

NUMBERS = (BOOL, INT, FLOAT)
EXACT_IN_A_FLOAT = 2**53

_SUMS = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
_BITS = {operator.and_: "and", operator.or_: "or", operator.xor: "xor"}
_WORDS = {operator.lshift: "shl", operator.rshift: "ashr", operator.floordiv: "udiv", operator.mod: "urem"}
_COMPARISONS = {
    operator.eq: ("eq", "oeq"),
    operator.ne: ("ne", "une"),
    **{getattr(operator, name): (f"s{name}", f"o{name}") for name in ("lt", "le", "gt", "ge")},
}


def calculate(flow: Flow, operation: Any, a: Value, b: Value, wraps: bool = False) -> Value | None:
    """`None` if it is not one of these operators. With `wraps`, integers are machine words."""
    if a.type is FLOAT or b.type is FLOAT or operation is operator.truediv:
        return _with_floats(flow, operation, a, b)
    code, x, y = flow.code, flow.word(a), flow.word(b)
    if operation in _COMPARISONS:
        return boolean(code.compare(_COMPARISONS[operation][0], x, y))
    if operation in _BITS:
        return (boolean if a.type is b.type is BOOL else integer)(code.binary(_BITS[operation], x, y))
    if wraps and operation in _WORDS:
        if operation in (operator.floordiv, operator.mod):
            flow.guard(code.compare("ne", y, 0))
            if isinstance(x, int) and isinstance(y, int):
                return integer(operation(x, y))
        return integer(code.binary(_WORDS[operation], x, y))
    if operation not in _SUMS:
        return None
    if wraps or (isinstance(x, int) and isinstance(y, int) and abs(operation(x, y)) < 2**63):
        return integer(code.binary(_SUMS[operation], x, y))
    both = code.call_c(f"llvm.s{_SUMS[operation]}.with.overflow.i64", "{i64, i1}", [f"i64 {x}", f"i64 {y}"])
    flow.guard(code.negate(code.from_flag(code.emit(f"extractvalue {{i64, i1}} {both}, 1"))))
    return integer(code.emit(f"extractvalue {{i64, i1}} {both}, 0"))


def _with_floats(flow: Flow, operation: Any, a: Value, b: Value) -> Value | None:
    code, divides = flow.code, operation is operator.truediv
    if not (divides or operation in _SUMS or operation in _COMPARISONS):
        return None
    # Python compares, and divides two integers, as if with all their digits.
    exactly = operation in _COMPARISONS or FLOAT not in (a.type, b.type)
    x, y = (code.double(as_float(flow, number, exactly)) for number in (a, b))
    if operation in _COMPARISONS:
        return boolean(code.from_flag(code.emit(f"fcmp {_COMPARISONS[operation][1]} double {x}, {y}")))
    if divides and not (b.is_known and b.known):
        flow.guard(code.from_flag(code.emit(f"fcmp une double {y}, 0.0")), ZeroDivisionError)
    return floating(code.from_double(code.emit(f"f{_SUMS.get(operation, 'div')} double {x}, {y}")))


def as_float(flow: Flow, number: Value, exactly: bool = False) -> Word:
    code, word = flow.code, flow.word(number)
    if number.type is FLOAT:
        return word
    if exactly and number.type is INT:
        flow.guard(code.compare("ult", code.binary("add", word, EXACT_IN_A_FLOAT), 2 * EXACT_IN_A_FLOAT + 1))
    return (
        float_word(word)
        if isinstance(word, int)
        else code.from_double(code.emit(f"sitofp i64 {word} to double"))
    )
