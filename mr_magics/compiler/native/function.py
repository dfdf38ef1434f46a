"""Compiles a user's function for one shape of input, into code that the runtime's loops can call."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from types import FunctionType, MethodType
from typing import Any, Literal, NamedTuple

from mr_magics.compiler.native import jit
from mr_magics.compiler.native.library import cells, emitting, packed, tables
from mr_magics.compiler.native.library.emitting import JobContext
from mr_magics.compiler.native.lowering import ir
from mr_magics.compiler.native.lowering.captures import NotebookReads, Place
from mr_magics.compiler.native.lowering.flow import BLAME_SHIFT
from mr_magics.compiler.native.lowering.intrinsics import SAVE_STATE
from mr_magics.compiler.native.lowering.names import StateVariable
from mr_magics.compiler.native.lowering.source import Sources, Unsupported
from mr_magics.compiler.native.lowering.statements import Lowering, lower
from mr_magics.compiler.native.lowering.types import STR, Facts, Type, cells_in
from mr_magics.compiler.native.lowering.values import FALSE, NOTHING, Slot, Value, integer, record, static
from mr_magics.compiler.native.runtime import parsers
from mr_magics.compiler.native.runtime.machine import machine
from mr_magics.compiler.native.runtime.packing import ANY_KEY

Input = Literal["lines", "rows", "json", "records", "columns", "groups", "totals"]
_PARAMETERS = 4


class Form(NamedTuple):
    """With `names`, each value is a dict, which comes as a tuple of its fields or as a line of CSV."""

    names: tuple[str, ...] = ()
    delimiter: int = 0
    quote: int = 0
    wanted: int = parsers.ALL  # of a JSON object's fields
    layouts: tuple[Any, Any] = (None, None)  # of the columns of keys and of values


class Conversion(NamedTuple):
    """A language's rules, each from a key and a value to another pair: for the arguments, and for results.

    `read` gets a group's values where they lie, and goes through them once.
    """

    read: Callable[[Any, Any], tuple[Any, Any]]
    write: Callable[[Any, Any], tuple[Any, Any]]


@dataclass(frozen=True)
class CompileRequest:
    """`keys` and `values` are examples, which give the types. For "totals", a value is a tuple of them."""

    input: Input
    keys: Sequence[Any] = ()
    values: Sequence[Any] = ()
    context: Literal["positional", "keyword"] | None = None
    conf: Mapping[str, Any] = field(default_factory=dict)
    destination: int = ANY_KEY
    reads_key: bool = True
    form: Form = field(default_factory=Form)
    conversion: Conversion | None = None

    @property
    def setting(self) -> str:
        """All but the types."""
        conf = self.context and self.conf
        return repr((self.input, self.context, conf, self.destination, self.form, self.conversion))

    @cached_property
    def types(self) -> str:
        return repr((Facts().type_of(self.keys, "key"), Facts().type_of(self.values, "value")))

    def widened(self, keys: Sequence[Any], values: Sequence[Any]) -> CompileRequest:
        """Itself, if these examples add nothing."""
        wider = replace(self, keys=[*self.keys, *keys], values=[*self.values, *values])
        return self if wider.types == self.types else wider


@dataclass(frozen=True)
class Lowered:
    """`tables` and `state` are in the order that the functions which load them expect."""

    module: ir.Module
    captures: NotebookReads
    tables: list[Any]
    state: list[StateVariable]
    slot_count: int
    blames: list[Unsupported]
    obstacles: list[Unsupported]
    can_finish: bool

    def blame(self, status: int) -> str:
        return self._texts[status >> BLAME_SHIFT]

    @cached_property
    def _texts(self) -> list[str]:
        return ["its input has a value that compiled code cannot hold", *map(str, self.blames)]


def lower_function(function: Any, sources: Sources, request: CompileRequest) -> Lowered:
    """Raises `Unsupported` only if no path can be compiled."""
    with jit.exclusively():
        lowering = lower(
            lambda: ir.Function(ir.Module(), "run", _PARAMETERS, ir.result_type(0)),
            lambda lowering: _run(lowering, function, request),
            function,
            sources,
            _add_loaders,
        )
    lowering.captures.seal()
    constants, state = (
        [slot.content for slot in _slots(lowering, is_state).values()] for is_state in (False, True)
    )
    blames, slots = list(lowering.blames.values()), len(lowering.slots)
    return Lowered(
        lowering.code.module,
        lowering.captures,
        constants,
        state,
        slots,
        blames,
        lowering.obstacles,
        lowering.can_finish,
    )


def _run(lowering: Lowering, function: Any, request: CompileRequest) -> None:
    destination = integer(request.destination)
    arguments, keywords = _arguments(lowering, request), {}
    if request.context:
        conf = lowering.constant(lowering.facts.kept.setdefault("conf", dict(request.conf)))
        keywords = {"context": record([conf, destination], JobContext)}
        arguments += [keywords.pop("context")] if request.context == "positional" else []

    way_out = [destination]
    if request.conversion:
        arguments = list(lowering.apply(request.conversion.read, *arguments).items)
        way_out.append(static(request.conversion.write))

    def emit(result: Value) -> None:
        lowering.apply(emitting.emit_all, result, *way_out)

    if isinstance(function, MethodType):
        owner, inner = (lowering.fetch(Place(function, getattr, name)) for name in ("__self__", "__func__"))
        function, arguments = inner.known, [owner, *arguments]
    if isinstance(function, FunctionType):
        lowering.inline(lowering.closure_of(function), arguments, keywords, then=emit)
    else:
        emit(lowering.call(static(function), arguments, keywords))


def _arguments(lowering: Lowering, request: CompileRequest) -> list[Value]:
    _, first, second, extent = lowering.code.parameters
    line, form = Value(STR, [second, extent]), request.form
    if request.input == "rows":
        return [integer(first), _row(lowering, form.names, _fields(lowering, line, form))]
    if request.input == "json" and form.wanted != parsers.ALL:
        return [integer(first), lowering.apply(parsers.parse_fields, line, integer(form.wanted))]
    if request.input == "json":
        return [integer(first), lowering.apply(json.loads, line)]
    if request.input == "lines":
        return [integer(first), line]
    facts = lowering.facts
    if "input" not in facts.kept:
        facts.kept["input"] = facts.type_of(request.keys, "key"), facts.type_of(request.values, "value")
    key_type, value_type = facts.kept["input"]
    if request.input == "columns":
        key, value = (
            lowering.apply(
                cells.cell, integer(column), integer(extent), static(kind), lowering.constant(layout)
            )
            for column, kind, layout in zip(
                (first, second), (key_type, value_type), form.layouts, strict=True
            )
        )
        return [key, _row(lowering, form.names, value) if form.names else value]
    key = _unpacked(lowering, first, key_type)[0] if request.reads_key else NOTHING
    if request.input == "records":
        return [key, _unpacked(lowering, second, value_type)[0]]
    if request.input == "totals":
        totals = [integer(extent)]
        for kind in value_type.items[1:]:
            total, second = _unpacked(lowering, second, kind)
            totals.append(total)
        return [key, record(totals)]
    values = record([static(value_type), integer(second), integer(extent)], packed.GroupValues)
    # Each pass over the values must find the same objects, if they can be changed.
    needs_list = not request.conversion and (cells_in(value_type) or facts.is_marked(packed.GroupValues))
    return [key, lowering.apply(list, values) if needs_list else values]


def _fields(lowering: Lowering, line: Value, form: Form) -> Value:
    """Of a line of CSV: all, or the few that the code reads."""
    marks, facts = (integer(form.delimiter), integer(form.quote)), lowering.facts
    read = [place for place in range(len(form.names)) if facts.is_marked(tables.Row, place)]
    if facts.is_marked(tables.Row) or 2 * len(read) > len(form.names):
        return lowering.apply(parsers.parse_row, line, *marks, FALSE)
    fields, offset = [tables.UNREAD] * len(form.names), integer(0)
    for before, place in pairwise([-1, *read]):
        skipped = integer(place - before - 1)
        fields[place], offset = lowering.apply(parsers.field_after, line, offset, skipped, *marks).items
    return record(fields)


def _row(lowering: Lowering, names: tuple[str, ...], fields: Value) -> Value:
    if lowering.facts.is_marked(tables.Row):
        listed = lowering.constant(lowering.facts.kept.setdefault("names", list(names)))
        return lowering.apply(tables.as_dict, listed, fields)
    places = lowering.facts.kept.setdefault("places", {name: place for place, name in enumerate(names)})
    return record([static(places), fields], tables.Row)


def _unpacked(lowering: Lowering, at: ir.Word, kind: Type) -> tuple[Value, ir.Word]:
    value, end = lowering.apply(packed.unpack, integer(at), static(kind)).items
    return value, lowering.word(end)


def _slots(lowering: Lowering, is_state: bool) -> dict[Any, Slot]:
    return {
        key: slot
        for key, slot in lowering.slots.items()
        if isinstance(slot.content, StateVariable) == is_state
    }


def _add_loaders(run: Lowering) -> None:
    def load(lowering: Lowering, slots: dict[Any, Slot]) -> None:
        at = lowering.code.parameters[1]
        for key, slot in slots.items():
            value, at = _unpacked(lowering, at, slot.type)
            lowering.store(
                lowering.slot_address(key, slot.type, slot.content), lowering.widened(value, slot.type)
            )

    def save(lowering: Lowering) -> None:
        state = [
            lowering.load(s.type, lowering.slot_address(key, s.type, s.content))
            for key, s in _slots(run, True).items()
        ]
        lowering.apply(_save, record(state))

    if constants := _slots(run, False):
        run.beside("load_tables", _PARAMETERS).fill(lambda lowering: load(lowering, constants))
    if state := _slots(run, True):
        run.beside("load_state", _PARAMETERS).fill(lambda lowering: load(lowering, state))
        run.beside(SAVE_STATE, _PARAMETERS).fill(save)


def _save(state: Any) -> None:
    machine().pairs.at = packed.pack_each(machine().pairs.at, state)
