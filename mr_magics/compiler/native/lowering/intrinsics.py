"""The few operations that the runtime and the library cannot write in Python: memory, bits, C, and types."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import NoneType
from typing import Any, NoReturn, cast

from mr_magics.compiler.native.lowering.arithmetic import as_float
from mr_magics.compiler.native.lowering.captures import Place
from mr_magics.compiler.native.lowering.ir import Word
from mr_magics.compiler.native.lowering.rules import INTRINSICS, Result, intrinsic, signature, symbol_of
from mr_magics.compiler.native.lowering.source import Unsupported
from mr_magics.compiler.native.lowering.statements import Lowering
from mr_magics.compiler.native.lowering.types import (
    BYTES,
    FLOAT,
    JSON_DICT,
    NEVER,
    OPAQUE,
    STR,
    Container,
    ItemCell,
    Static,
    TaggedUnion,
    Type,
)
from mr_magics.compiler.native.lowering.values import Value, boolean, floating, integer, record, static

Anything: Any = object
SAVE_STATE = "save_state"
"""The name of the function that packs a job's state."""

# Memory and bits


def _loader(bits: int) -> Callable[..., int]:
    return intrinsic(int)(lambda lowering, address: integer(lowering.code.load(lowering.word(address), bits)))


def _storer(bits: int) -> Callable[..., None]:
    return intrinsic(NoneType)(lambda lowering, *both: lowering.code.store(*map(lowering.word, both), bits))


def _counter(name: str) -> Callable[..., int]:
    flags = ["i1 false"] if name in ("cttz", "ctlz") else []
    return intrinsic(int)(
        lambda lowering, x: integer(
            lowering.code.call_c(f"llvm.{name}.i64", "i64", [f"i64 {lowering.word(x)}", *flags])
        )
    )


load, load32, load8 = map(_loader, (64, 32, 8))
store, store32, store8 = map(_storer, (64, 32, 8))
trailing_zeros, leading_zeros, count_ones, swap_bytes = map(_counter, ("cttz", "ctlz", "ctpop", "bswap"))


@intrinsic(int)
def shift_down(lowering: Lowering, word: Value, places: Value) -> Value:
    """`>>` that brings in zeros."""
    return integer(lowering.code.binary("lshr", lowering.word(word), lowering.word(places)))


@intrinsic(bool)
def below(lowering: Lowering, a: Value, b: Value) -> Value:
    """`<` without signs, so it also tells that `a` is not negative."""
    return boolean(lowering.code.compare("ult", lowering.word(a), lowering.word(b)))


@intrinsic(int)
def pick(lowering: Lowering, truth: Value, a: Value, b: Value) -> Value:
    """`a if truth else b` with no branch to mispredict."""
    return integer(lowering.code.select(*map(lowering.word, (truth, a, b))))


@intrinsic(int)
def multiply_high(lowering: Lowering, *factors: Value) -> Value:
    """The upper half of the unsigned product."""
    emit = lowering.code.emit
    a, b = (emit(f"zext i64 {lowering.word(factor)} to i128") for factor in factors)
    return integer(emit(f"trunc i128 {emit('lshr i128 ' + emit(f'mul i128 {a}, {b}') + ', 64')} to i64"))


@intrinsic(NoneType)
def prefetch(lowering: Lowering, address: Value) -> None:
    pointer = lowering.code.pointer(lowering.word(address))
    lowering.code.call_c("llvm.prefetch.p0i8", "void", [pointer, "i32 0", "i32 3", "i32 1"])


@intrinsic(int)
def bytes_within(lowering: Lowering, address: Value, *bounds: Value) -> Value:
    """Four set bits for each of the 16 bytes there that lies in a range, given as its first and last byte."""
    return integer(mask_of_ranges(lowering, lowering.word(address), list(map(lowering.word, bounds))))


def mask_of_ranges(lowering: Lowering, address: Word, bounds: Sequence[Word]) -> Word:
    emit, vector = lowering.code.emit, "<16 x i8>"

    def spread(word: Word) -> str:
        one = emit(f"insertelement {vector} undef, i8 {emit(f'trunc i64 {word} to i8')}, i32 0")
        return emit(f"shufflevector {vector} {one}, {vector} undef, <16 x i32> zeroinitializer")

    data = emit(f"load {vector}, {vector}* {emit(f'inttoptr i64 {address} to {vector}*')}, align 1")
    found = "zeroinitializer"
    for low, high in zip(bounds[::2], bounds[1::2], strict=True):
        if low == high:
            inside = emit(f"icmp eq {vector} {data}, {spread(low)}")
        else:
            above = emit(f"sub {vector} {data}, {spread(low)}")
            inside = emit(f"icmp ule {vector} {above}, {spread(lowering.code.binary('sub', high, low))}")
        found = emit(f"or <16 x i1> {inside}, {found}")
    # Arm has no instruction for one bit from each byte, but one for four.
    pairs = emit(f"bitcast {vector} {emit(f'sext <16 x i1> {found} to {vector}')} to <8 x i16>")
    shifted = emit(f"lshr <8 x i16> {pairs}, <{', '.join(['i16 4'] * 8)}>")
    return emit(f"bitcast <8 x i8> {emit(f'trunc <8 x i16> {shifted} to <8 x i8>')} to i64")


@intrinsic(int)
def lasting_memory(lowering: Lowering, owner: Value, size: Value) -> Value:
    return integer(lowering.code.module.memory(("memory", owner.known), size.known))


def current(structure: type[Result]) -> Callable[[], Result]:
    """Gives the structure that every compiled function is passed."""
    kind = Type(structure, 1)
    return intrinsic(structure)(lambda lowering: Value(kind, [lowering.machine]))


INTRINSICS[ctypes.addressof] = lambda lowering, structure: integer(lowering.word(structure))

# Floats


@intrinsic(int)
def bits_of(lowering: Lowering, number: Value) -> Value:
    return integer(lowering.word(number))


@intrinsic(float)
def float_of(lowering: Lowering, bits: Value) -> Value:
    return floating(lowering.word(bits))


@intrinsic(float)
def to_float(lowering: Lowering, number: Value) -> Value:
    return floating(as_float(lowering, number))


@intrinsic(int)
def truncate(lowering: Lowering, number: Value) -> Value:
    """Of a float that the caller has found to fit."""
    return integer(lowering.code.emit(f"fptosi double {lowering.code.double(lowering.word(number))} to i64"))


def _rounding(name: str) -> Callable[..., float]:
    def lower(lowering: Lowering, number: Value) -> Value:
        code, operand = lowering.code, f"double {lowering.code.double(lowering.word(number))}"
        return floating(code.from_double(code.call_c(f"llvm.{name}.f64", "double", [operand])))

    return intrinsic(float)(lower)


floor, nearest_even, square_root = map(_rounding, ("floor", "rint", "sqrt"))

# Text


@intrinsic(int)
def address(lowering: Lowering, value: Value) -> Value:
    """Of text, bytes, or a container's header."""
    return integer(lowering.word(value))


@intrinsic(int)
def size(lowering: Lowering, text: Value) -> Value:
    return integer(lowering.code.binary("lshr", lowering.words(text)[1], 1))


@intrinsic(int)
def wideness(lowering: Lowering, text: Value) -> Value:
    """0 if each character is one byte, and 1 if some may not be."""
    return integer(lowering.code.binary("and", lowering.words(text)[1], 1))


@intrinsic(str)
def text_at(lowering: Lowering, start: Value, length: Value, wide: Value) -> Value:
    code = lowering.code
    return Value(
        STR,
        [
            lowering.word(start),
            code.binary("or", code.binary("shl", lowering.word(length), 1), lowering.word(wide)),
        ],
    )


def _relabel(kind: Type, cls: type[Result]) -> Callable[..., Result]:
    return intrinsic(cls)(lambda lowering, value: Value(kind, lowering.words(value)))


as_text, as_bytes, as_opaque = _relabel(STR, str), _relabel(BYTES, bytes), _relabel(OPAQUE, Anything)
"""Bytes are laid out as text in which each character is one byte."""

# C and Python


@dataclass(frozen=True)
class CSymbol:
    """A function of the C library's, or of Python's if its name says so."""

    name: str


def c_function(name: str, returns: type[Result], bits: int = 64) -> Callable[..., Result]:
    """It takes words and floats. `bits` is 32 if it returns C's `int`."""

    def lower(lowering: Lowering, *values: Value) -> Value | None:
        code = lowering.code
        words = list(map(lowering.word, values))
        given = [
            f"double {code.double(w)}" if v.type is FLOAT else f"i64 {w}"
            for v, w in zip(values, words, strict=True)
        ]
        kind = {float: "double", NoneType: "void"}.get(returns, f"i{bits}")
        # Under a name of ours, so that LLVM never computes it itself, or replaces it.
        result = code.call_c(f"c.{name}", kind, given, CSymbol(name))
        if returns is float:
            return floating(code.from_double(result))
        return integer(result if bits == 64 else code.emit(f"sext i32 {result} to i64")) if result else None

    return intrinsic(returns)(lower)


@intrinsic(int)
def call_c(lowering: Lowering, function: Value, *arguments: Value) -> Value:
    """Calls the C function at this address."""
    return integer(
        _call_address(lowering, "i64", lowering.word(function), list(map(lowering.word, arguments)))
    )


@intrinsic(int)
def call_compiled(lowering: Lowering, function: Value, *arguments: Value) -> Value:
    """Calls the compiled function at this address, and gives its status."""
    words = [lowering.machine, *map(lowering.word, arguments)]
    return integer(
        lowering.code.emit(
            f"extractvalue {{i64}} {_call_address(lowering, '{i64}', lowering.word(function), words)}, 0"
        )
    )


def _call_address(lowering: Lowering, returns: str, function: Word, words: list[Word]) -> str:
    pointer = lowering.code.emit(f"inttoptr i64 {function} to {returns} ({', '.join(['i64'] * len(words))})*")
    return lowering.code.emit(f"call {returns} {pointer}({', '.join(f'i64 {word}' for word in words)})")


@intrinsic(int)
def object_address(lowering: Lowering, thing: Value) -> Value:
    """A `PyObject *` for an object that is known while compiling."""
    return integer(lowering.code.module.address_of(thing.known))


# Leaving


@intrinsic(NoneType)
def _bail(lowering: Lowering, reason: Value | None = None) -> None:
    if reason:
        raise Unsupported(reason.known)
    lowering.throw()


bail = cast(Callable[..., NoReturn], _bail)
"""Leaves the record to the interpreter. A reason says that no record can pass here."""


@intrinsic(NoneType)
def require(lowering: Lowering, truth: Value) -> None:
    """Bails unless it is true."""
    lowering.guard(lowering.word(lowering.truth(truth)))


@intrinsic(NoneType)
def raise_status(lowering: Lowering, status: Value) -> None:
    """Goes on if it is 0."""
    lowering.check_status(lowering.word(status))


@intrinsic(bool)
def succeeds(lowering: Lowering, function: Value, *arguments: Value) -> Value:
    """Calls a native function, and goes on even if that bails."""
    words = [lowering.machine, *(word for value in arguments for word in lowering.words(value))]
    width = signature(function.known)[1].width
    status = lowering.code.call(symbol_of(function.known), words, width, function.known)[0]
    return boolean(lowering.code.compare("eq", status, 0))


# Types, which are all settled while compiling


@intrinsic(bool)
def is_known(lowering: Lowering, value: Value) -> Value:
    return boolean(int(value.is_known))


@intrinsic(Anything)
def type_of(lowering: Lowering, value: Value) -> Value:
    return static(value.type)


@intrinsic(Anything)
def class_of(lowering: Lowering, value: Value) -> Value:
    """The code then depends on the very class of a notebook's object, and not only on its name."""
    for member in value.type.members:
        if isinstance(member, Static) and lowering.captures.numbers_of(member.thing):
            lowering.captures.read(Place(member.thing, _type_of, ""))
    return static(value.type.python_class)


def _type_of(thing: object, _: str) -> type:
    return type(thing)


def _is_instance(lowering: Lowering, value: Value, classes: Value) -> Value:
    if not lowering.frame.is_ours:
        INTRINSICS[class_of](lowering, value)
    if not classes.is_known:
        raise Unsupported("needs classes that are the same for every record")
    if not lowering.frame.is_ours and any(
        member.python_class is object or member is OPAQUE for member in value.type.members
    ):
        return (
            lowering.split(value, lambda one: _is_instance(lowering, one, classes))
            if isinstance(value.type, TaggedUnion)
            else lowering.throw()
        )
    matching = [
        m
        for m in value.type.members
        if issubclass(m.python_class, classes.known) or issubclass(m.cls, classes.known)
    ]
    if len(matching) in (0, len(value.type.members)):
        return boolean(int(bool(matching)))
    truth: Word = 0
    for member in matching:
        truth = lowering.code.binary(
            "or", lowering.code.compare("eq", lowering.word(value), lowering.tag(member)), truth
        )
    return boolean(truth)


INTRINSICS[isinstance] = _is_instance


@intrinsic(Anything)
def fields(lowering: Lowering, value: Value) -> Value:
    """A record's fields, as a tuple."""
    return record(value.items)


@intrinsic(Anything)
def make(lowering: Lowering, cls: Value, *items: Value) -> Value:
    """A record of this class."""
    return record(items, cls.known)


@intrinsic(Anything)
def widen(lowering: Lowering, value: Value, kind: Value) -> Value:
    return lowering.value(kind.known, lowering.widened(value, kind.known))


@intrinsic(Anything)
def load_value(lowering: Lowering, kind: Value, start: Value) -> Value:
    lowering.guard(kind.known is not NEVER)
    return lowering.load(kind.known, lowering.word(start))


@intrinsic(NoneType)
def store_value(lowering: Lowering, kind: Value, start: Value, value: Value) -> None:
    lowering.store(lowering.word(start), lowering.widened(value, kind.known))


@intrinsic(Anything)
def container(lowering: Lowering, cls: Value, header: Value, factory: Value | None = None) -> Value:
    """A container with this header: of this type, or of this class with item types that start here."""
    if isinstance(cls.known, Container):
        return Value(cls.known, lowering.words(header))
    cells = [
        lowering.facts.cell(lowering.scope.site, lowering.node, part)
        for part in range(1 + issubclass(cls.known, dict))
    ]
    return Value(Container(cls.known, cells, factory and factory.known), lowering.words(header))


def _cell(owner: Value, part: Value | None = None) -> ItemCell:
    kind = owner.known if isinstance(owner.known, Container) else owner.type
    assert isinstance(kind, Container)
    return kind.cells[part.known if part else 0]


@intrinsic(Anything)
def item_type(lowering: Lowering, owner: Value, part: Value | None = None) -> Value:
    """Of a container or of a container's type. A dict's values are part 1."""
    return static(lowering.facts.type_in(_cell(owner, part)))


@intrinsic(int)
def item_size(lowering: Lowering, owner: Value) -> Value:
    """Of a dict, a key and a value together."""
    kind = owner.known if isinstance(owner.known, Container) else owner.type
    assert isinstance(kind, Container)
    return integer(8 * sum(lowering.facts.type_in(cell).width for cell in kind.cells))


@intrinsic(NoneType)
def admit(lowering: Lowering, owner: Value, kind: Value, part: Value | None = None) -> None:
    """Widens the container's items to hold this type."""
    try:
        _cell(owner, part).widen(kind.known)
    except Unsupported:
        if part and owner.type is JSON_DICT:
            lowering.facts.mark(JSON_DICT)
        raise


@intrinsic(bool)
def is_outgrown(lowering: Lowering, layout: Value) -> Value:
    """Whether the code needs more than this provisional class, or a parsed `JSON_DICT`, can give."""
    return boolean(int(lowering.facts.is_marked(layout.known)))


@intrinsic(NoneType)
def outgrow(lowering: Lowering, layout: Value) -> None:
    lowering.facts.mark(layout.known)
    raise Unsupported


@intrinsic(NoneType)
def note(lowering: Lowering, owner: Value, trait: Value) -> None:
    if not (cell := _cell(owner).root).is_fixed:
        cell.traits.add(trait.known)


@intrinsic(bool)
def is_noted(lowering: Lowering, owner: Value, trait: Value) -> Value:
    """Whether any code, earlier or later, notes this trait of such a container."""
    return boolean(int(lowering.facts.has_trait(_cell(owner), trait.known)))


@intrinsic(bool)
def is_saving_state(lowering: Lowering) -> Value:
    return boolean(int(lowering.code.name == SAVE_STATE))
