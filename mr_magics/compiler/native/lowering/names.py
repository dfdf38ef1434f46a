"""Names and their values: local variables, the notebook's constants and tables, and its state.

State is whatever the code assigns or changes that outlives the call. It lives in a slot of the machine.
"""

from __future__ import annotations

import ast
import datetime as dt
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from types import FunctionType
from typing import Any

from mr_magics.compiler.native.lowering import ir
from mr_magics.compiler.native.lowering.captures import NotebookReads, Place, is_large
from mr_magics.compiler.native.lowering.flow import Flow, Variable
from mr_magics.compiler.native.lowering.source import MISSING, Unsupported, free_value
from mr_magics.compiler.native.lowering.types import (
    BYTES,
    FLOAT,
    LONGEST_TUPLE,
    OPAQUE,
    STR,
    Container,
    Facts,
    Foreign,
    ItemCell,
    StandIn,
    Static,
    Type,
    cells_in,
    is_named_tuple,
)
from mr_magics.compiler.native.lowering.values import NOTHING, Value, boolean, integer, record, static
from mr_magics.core.columns.times import MICROSECOND, zone_offset

NAIVE = -(2**63)
"""In place of a datetime's offset from UTC."""

_SURROGATE = re.compile("[\ud800-\udfff]")
_TABLES = (list, tuple, set, frozenset, dict, Counter, defaultdict)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


class FixedList(StandIn):
    """A notebook's list of things such as patterns or functions. A loop over it is unrolled."""

    stands_for = list


class FixedDict(StandIn):
    """The same for a dict. Its fields are its pairs."""

    stands_for = dict


class LargeTable(StandIn):
    """A notebook's container that stays in Python."""

    stands_for = object
    get = dict.get


@dataclass(frozen=True)
class Outline:
    """What a function's own statements do, without those of the functions within it."""

    locals: frozenset[str]
    globals: frozenset[str]
    is_generator: bool
    has_inner_functions: bool


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.comprehension):
            pending += (node.iter, *node.ifs)
        elif not isinstance(node, _FUNCTIONS):
            pending += ast.iter_child_nodes(node)


def assigned_names(nodes: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in own_nodes(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(name := getattr(node, "name", None), str):
            names.add(name)
    return names


def outline(definition: ast.FunctionDef) -> Outline:
    if not hasattr(definition, "outline"):
        nodes = list(own_nodes(definition.body))
        declared = {
            kind: {n for node in nodes if isinstance(node, kind) for n in node.names}
            for kind in (ast.Global, ast.Nonlocal)
        }
        parameters = {node.arg for node in ast.walk(definition.args) if isinstance(node, ast.arg)}
        vars(definition)["outline"] = Outline(
            frozenset((assigned_names(definition.body) | parameters).difference(*declared.values())),
            frozenset(declared[ast.Global]),
            any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes),
            any(isinstance(node, (*_FUNCTIONS, ast.GeneratorExp)) for node in nodes),
        )
    found: Outline = vars(definition)["outline"]
    return found


@dataclass(eq=False)
class CallFrame:
    """One call. `function` has the free names; an inner one was made in the frame `parent`."""

    site: int
    outline: Outline
    function: FunctionType
    parent: CallFrame | None = None
    consume: Callable[[Value, ast.AST], None] | None = None  # what a generator yields
    consumer_assigns: frozenset[Variable] = frozenset()
    is_ours: bool = field(init=False)
    is_runtime: bool = field(init=False)

    def __post_init__(self) -> None:
        self.is_ours, self.is_runtime = dialect(self.function.__module__)

    def variable(self, name: str) -> Variable | None:
        if name in self.outline.locals:
            return self.site, name
        return self.parent.variable(name) if self.parent and name not in self.outline.globals else None


@cache
def dialect(module: str | None) -> tuple[bool, bool]:
    """Whether a module holds the compiler's rules, or a language's; and whether its integers are words."""
    inner = str(module).removeprefix(__name__.rsplit(".", 2)[0] + ".")
    is_a_languages = inner.startswith("mr_magics.languages.") and inner.endswith(".rules")
    return is_a_languages or (inner != module and module is not None), inner.startswith("runtime.")


def time_fields(moment: Any) -> tuple[int, ...] | None:
    """A date's day, a duration's microseconds, or a datetime's microseconds and offset in seconds."""
    if type(moment) is dt.date:
        return (moment.toordinal(),)
    if type(moment) is dt.timedelta:
        return (moment // MICROSECOND,) if abs(moment.days) < 10**8 else None
    if type(moment) is not dt.datetime or moment.fold:
        return None
    offset = NAIVE if moment.tzinfo is None else zone_offset(moment.tzinfo)
    return (
        None if offset is None else ((moment.replace(tzinfo=None) - dt.datetime.min) // MICROSECOND, offset)
    )


class Names(Flow):
    def __init__(self, code: ir.Function, facts: Facts, captures: NotebookReads) -> None:
        super().__init__(code, facts)
        self.captures = captures
        self.tables: dict[int, Value] = {}
        self.read_only: set[ItemCell] = set()

    @property
    def frame(self) -> CallFrame:
        frame: CallFrame = self.scope.frame
        return frame

    def look_up(self, name: str) -> Value:
        frame = self.frame
        if variable := frame.variable(name):
            return self.read(variable)
        if not frame.is_ours:
            return self.fetch(Place(frame.function, free_value, name))
        found = free_value(frame.function, name)
        assert found is not MISSING, name
        return self.constant(ir.wrapped(found) if frame.is_runtime and type(found) is int else found)

    def bind(self, name: str, value: Value) -> None:
        if variable := self.frame.variable(name):
            self.variables[variable] = value
        else:
            self.assign(Place(self.frame.function, free_value, name), value)

    # The notebook

    def fetch(self, place: Place) -> Value:
        number, found = self.captures.read(place)
        if found is MISSING:
            raise Unsupported("is not defined")
        if key := self._state_key(place, found):
            return self.load(*self._state(key, number, found)[1:])
        return self.constant(found)

    def assign(self, place: Place, value: Value) -> None:
        number, found = self.captures.read(place)
        if found is MISSING:
            raise Unsupported("has no value before the first record")
        self.facts.mark("assigned", place.identity)
        cell, _, _ = self._state(("assigned", place.identity), number, found)
        cell.widen(value.type)
        _, kind, address = self._state(("assigned", place.identity), number, found)
        self.store(address, self.widened(value, kind))

    def _state_key(self, place: Place, found: object) -> Hashable:
        keys = ("assigned", place.identity), ("changed", id(found))
        return next((key for key in keys if self.facts.is_marked(*key)), None)

    def _state(self, key: Any, number: int, found: object) -> tuple[ItemCell, Type, ir.Word]:
        self.captures.state.add(number)
        cell = self.facts.cell(key)
        if key not in self.facts.kept:
            self.facts.kept[key] = found
            cell.widen(self.facts.type_of([found], key, "first"))
        _mark_copied(cell.root.type)
        kind = self.facts.type_in(cell)
        return cell, kind, self.slot_address(key, kind, StateVariable(number, key[0] == "assigned"))

    def check_tables(self) -> None:
        """After a pass: a table that the code changes is state, or else a literal to build each time."""
        for identity, table in self.tables.items():
            if any("changed" in cell.traits for cell in cells_in(table.type)):
                if ("literal", identity) not in self.facts.kept and not self.captures.numbers_of(table.known):
                    raise Unsupported(f"it changes a {type(table.known).__name__} that is part of a constant")
                self.facts.mark("changed", identity)
        if any("changed" in cell.root.traits for cell in self.read_only):
            raise Unsupported("it changes an entry of a large table")

    # Constants

    def constant(self, thing: Any) -> Value:
        cls = type(thing)
        if cls is int and -(2**63) <= thing < 2**63:
            return integer(thing)
        if cls is bool:
            return boolean(int(thing))
        if thing is None:
            return NOTHING
        if cls is float:
            return Value(FLOAT, (ir.float_word(thing),), known=thing)
        if cls is bytes or (cls is str and (thing.isascii() or not _SURROGATE.search(thing))):
            return Value(STR if cls is str else BYTES, known=thing)
        if (cls is tuple and len(thing) <= LONGEST_TUPLE) or (
            isinstance(thing, tuple) and is_named_tuple(cls)
        ):
            return self._known_record(thing, thing, cls)
        if cls is range and max(map(abs, fields := (thing.start, thing.stop, thing.step))) < 2**62:
            return self._known_record(thing, fields, cls)
        if times := time_fields(thing):
            return self._known_record(thing, times, cls)
        if cls in _TABLES:
            return self.tables.get(id(thing)) or self._table(thing)
        if isinstance(thing, (*_TABLES, int, float, str, bytes, deque, range, dt.date, dt.timedelta)):
            return Value(Static(thing, Foreign), (), known=thing)
        return static(thing)

    def _known_record(self, thing: object, fields: Iterable[Any], cls: type) -> Value:
        value = record(list(map(self.constant, fields)), cls)
        value.known = thing
        return value

    def _table(self, thing: Any) -> Value:
        if is_large(thing):
            return record([static(thing)], LargeTable)
        if (key := ("table", id(thing))) not in self.facts.kept:
            self.facts.kept[key] = thing, self.facts.type_of([thing], *key)
        kind = self.facts.kept[key][1]
        assert isinstance(kind, Container)
        if OPAQUE in kind.parts[-1].members or any(
            OPAQUE in item.members for item in _fields(kind.parts[-1])
        ):
            return self._fixed(thing)
        _mark_copied(kind)
        self.tables[id(thing)] = Value(kind, known=thing)
        return self.tables[id(thing)]

    def _fixed(self, thing: Any) -> Value:
        if len(thing) > 4 * LONGEST_TUPLE or type(thing) not in (list, tuple, dict):
            return record([static(thing)], LargeTable)
        if type(thing) is dict:
            return record(list(map(self.constant, thing.items())), FixedDict)
        return record(list(map(self.constant, thing)), FixedList if type(thing) is list else tuple)


@dataclass(frozen=True)
class StateVariable:
    """`read` is the number of the capture that finds it. One that is never assigned is changed in place."""

    read: int
    is_assigned: bool


def _mark_copied(kind: Type) -> None:
    """A set that is copied from Python's does not have its order."""
    for cell in cells_in(kind):
        if not cell.is_fixed:
            cell.traits.add("copied")


def _fields(kind: Type) -> list[Type]:
    return [part for member in kind.members for part in member.parts]
