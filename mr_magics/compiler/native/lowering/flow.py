"""Branches, joins, loops, guards and exceptions.

Lowering is always at one point of one path, with a value for each variable. Where paths join, a variable
that differs becomes a `Phi`, which costs nothing, and cannot fail, unless something reads it.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from mr_magics.compiler.native.lowering import ir
from mr_magics.compiler.native.lowering.ir import BasicBlock, Word
from mr_magics.compiler.native.lowering.rules import BAIL, EXCEPTIONS, MachineBase
from mr_magics.compiler.native.lowering.source import Unsupported
from mr_magics.compiler.native.lowering.types import (
    NEVER,
    Facts,
    Record,
    TaggedUnion,
    Type,
    join,
    union_of,
)
from mr_magics.compiler.native.lowering.values import NOTHING, UNBOUND, Value, ValueBuilder, record

Variable = tuple[int, str]
"""The site of a call, and a name in the function that it calls."""

_MOST_INSTRUCTIONS = 60_000
BLAME_SHIFT = 8


class DeadEnd(Exception):
    """The current path has ended: it returned, raised, jumped or failed a guard."""


class TooLong(Exception):
    """The code would take longer to compile than it is worth."""


@dataclass(eq=False)
class Phi:
    block: BasicBlock
    edges: list[tuple[BasicBlock, Value | Phi]]
    loop_key: Hashable = None  # if it heads a loop; the edge that comes back is added last
    result: Value | None = None


class Edge(NamedTuple):
    block: BasicBlock
    variables: dict[Variable, Value | Phi]
    value: Value
    is_jump: bool


@dataclass(eq=False)
class Label:
    """A point that several paths may reach, each with a value."""

    edges: list[Edge] = field(default_factory=list)
    block: BasicBlock | None = None


class Handler(NamedTuple):
    """Without a label, these exceptions go to the interpreter."""

    catches: tuple[type[BaseException], ...]
    label: Label | None


class SourceScope(NamedTuple):
    """Where in the source a path is."""

    frame: Any = None
    site: int = 0
    handlers: tuple[Handler, ...] = ()  # innermost first
    on_break: Label | None = None
    on_continue: Label | None = None
    on_return: Label | None = None


class Flow(ValueBuilder):
    def __init__(self, code: ir.Function, facts: Facts) -> None:
        super().__init__(code, facts)
        self.variables: dict[Variable, Value | Phi] = {}
        self.scope = SourceScope()
        self.at: tuple[ast.AST, str] | None = None  # the user's code to blame, and the helper that it is in
        self.blames: dict[tuple[Any, str], Unsupported] = {}  # in the order of their numbers, from 1
        self.obstacles: list[Unsupported] = []
        self.exceptions: set[Variable | None] = set()  # the names that `except` binds
        self._exits: dict[Word, BasicBlock] = {}
        self._loop_phis: list[Phi] = []

    # Paths

    def path(self, body: Callable[[], Value | None], then: Label) -> None:
        """Goes on from here through `body` to the label. What cannot be compiled becomes a guard."""
        scope, at = self.scope, self.at
        try:
            self.jump(then, body() or NOTHING)
        except DeadEnd:
            pass
        except Unsupported as obstacle:
            self.code.jump(self._failure(obstacle.reason or "is not supported"))
        self.scope, self.at = scope, at
        if self.code.size > _MOST_INSTRUCTIONS:
            raise TooLong

    def from_label(self, start: Label, body: Callable[[], Value | None], then: Label) -> None:
        def arrive() -> Value | None:
            self.land(start)
            return body()

        if start.edges:
            self.path(arrive, then)

    def jump(self, label: Label, value: Value = NOTHING) -> NoReturn:
        label.edges.append(Edge(self.code.block, self.variables, value, True))
        raise DeadEnd

    def branch(self, truth: Word, yes: Label, no: Label) -> NoReturn:
        if isinstance(truth, int):
            self.jump(yes if truth else no)
        self.code.branch(truth, self._target(yes), self._target(no))
        raise DeadEnd

    def _target(self, label: Label) -> BasicBlock:
        label.edges.append(Edge(self.code.block, self.variables.copy(), NOTHING, False))
        label.block = label.block or self.code.new_block()
        return label.block

    def land(self, label: Label) -> Value:
        """Go on where the label's paths meet."""
        if not label.edges:
            raise DeadEnd
        first, *others = edges = label.edges
        self.variables = first.variables
        if not others and first.is_jump:
            self.code.block = first.block
            return first.value
        block = self.code.block = label.block or self.code.new_block()
        for edge in edges:
            if edge.is_jump:
                edge.block.end = f"br label %{block.label}"
        if others:
            self.variables = {}
            for name, value in first.variables.items():
                found = [edge.variables.get(name, UNBOUND) for edge in others]
                if any(other is not value for other in found):
                    value = Phi(block, [(e.block, v) for e, v in zip(edges, [value, *found], strict=True)])
                self.variables[name] = value
        return self._merged(block, [(edge.block, edge.value) for edge in edges])

    def each_edge(self, label: Label, body: Callable[[Value], Value | None], then: Label) -> None:
        """Goes on along each of the jumps to a label, apart."""
        for edge in label.edges:
            self.path(lambda: body(self.land(Label([edge]))), then)  # noqa: B023

    def choose(self, test: Callable[[Label, Label], Any], *arms: Callable[[], Value | None]) -> Value:
        """An `if` and its `else`."""
        labels, done = (Label(), Label()), Label()
        self.path(lambda: test(*labels), done)
        for label, arm in zip(labels, arms, strict=True):
            self.from_label(label, arm, done)
        return self.land(done)

    def split(self, value: Value, body: Callable[[Value], Value | None]) -> Value:
        """Lowers `body` once for each member of a union."""
        if not isinstance(value.type, TaggedUnion):
            return body(value) or NOTHING
        code, scope, variables, done = self.code, self.scope, self.variables, Label()
        cases = {self.tag(member): code.new_block() for member in value.type.members}
        if cases:
            *listed, last = cases
            code.switch(self.word(value), {tag: cases[tag] for tag in listed}, cases[last])
        for member, block in zip(value.type.members, cases.values(), strict=True):
            code.block, self.variables = block, variables.copy()
            self.scope = self.within(scope, member.kind)
            self.path(lambda: body(self.member(value, member)), done)  # noqa: B023
        self.scope = scope
        return self.land(done)

    def within(self, scope: SourceScope, label: Hashable) -> SourceScope:
        return scope._replace(site=self.facts.site(scope.site, label))

    # Loops

    def loop(self, node: ast.AST, assigned: Iterable[Variable], body: Callable[[Label], None]) -> None:
        """`body` gets the label that starts the next round. `assigned` spares a pass, and may be partial."""
        site = self.facts.site(self.scope.site, node)
        carried = self.facts.carried[site]
        carried.update(assigned)
        before, header = self.code.block, self.code.new_block()
        self.code.jump(header)
        phis = {
            name: Phi(header, [(before, value)], (site, name))
            for name, value in self.variables.items()
            if name in carried
        }
        at_start = self.variables | phis
        self.code.block, self.variables, again = header, at_start.copy(), Label()
        self.path(lambda: body(again), again)
        if not again.edges:
            return
        self.land(again)
        self.code.jump(header)
        for name, value in at_start.items():
            now = self.variables.get(name, UNBOUND)
            if name in phis:
                phis[name].edges.append((self.code.block, now))
            elif now is not value:
                carried.add(name)
                self.facts.learned()

    def poll(self) -> None:
        stop = self.load_field(self.machine, MachineBase.stop)
        self.guard(self.code.compare("eq", self.code.load(stop, volatile=True), 0))

    def close_loops(self) -> None:
        """Gives each loop's variables their values for the next round, and learns any wider types."""
        while self._loop_phis:
            phi = self._loop_phis.pop()
            assert phi.result
            kind, known = phi.result.type, self.facts.loop_types.get(phi.loop_key, NEVER)
            try:
                edges = [(block, self._resolved(value)) for block, value in phi.edges]
                if isinstance(known, Type) and join(kind, edges[-1][1].type) is not kind:
                    self.facts.loop_types[phi.loop_key] = join(known, edges[-1][1].type)
                    self.facts.learned()
                self._write_phis(phi.block, self.words(phi.result), kind, edges)
            except Unsupported as conflict:
                self.facts.loop_types[phi.loop_key] = conflict
                self.facts.learned()

    # Variables

    def read(self, name: Variable) -> Value:
        value = self._resolved(self.variables.get(name, UNBOUND))
        bound = [member for member in value.type.members if member.kind != UNBOUND.type.kind]
        if len(bound) == len(value.type.members):
            return value
        if not bound:
            raise Unsupported(
                "is an exception" if name in self.exceptions else "is read before it is assigned"
            )
        self.guard(self.code.compare("ne", self.word(value), self.tag(UNBOUND.type)))
        return (
            self.member(value, bound[0])
            if len(bound) == 1
            else self.value(union_of(bound), self.words(value))
        )

    def _resolved(self, phi: Value | Phi) -> Value:
        if isinstance(phi, Value):
            return phi
        if phi.result is None and phi.loop_key is None:
            phi.result = self._merged(phi.block, [(block, self._resolved(v)) for block, v in phi.edges])
        elif phi.result is None:
            later = self.facts.loop_types.get(phi.loop_key, NEVER)
            if isinstance(later, Unsupported):
                raise Unsupported(later.reason)
            kind = join(self._resolved(phi.edges[0][1]).type, later)
            phi.result = self.value(kind, [self.code.new_name() for _ in range(kind.width)])
            self._loop_phis.append(phi)
        return phi.result

    def _merged(self, block: BasicBlock, edges: Sequence[tuple[BasicBlock, Value]]) -> Value:
        first, *others = values = [value for _, value in edges]
        if all(other is first or (other.known is first.known and first.is_known) for other in others):
            return first
        if isinstance(first.type, Record) and all(other.type.kind == first.type.kind for other in others):
            fields = [[(pred, value.items[i]) for pred, value in edges] for i in range(len(first.items))]
            return record([self._merged(block, field) for field in fields], first.type.cls)
        kind: Type = NEVER
        for value in values:
            kind = join(kind, value.type)
        names = [self.code.new_name() for _ in range(kind.width)]
        self._write_phis(block, names, kind, edges)
        return self.value(kind, names)

    def _write_phis(
        self, block: BasicBlock, names: Sequence[Word], kind: Type, edges: Sequence[tuple[BasicBlock, Value]]
    ) -> None:
        here, incoming = self.code.block, []
        try:
            for self.code.block, value in edges:
                incoming.append([f"[{w}, %{self.code.block.label}]" for w in self.widened(value, kind)])
        finally:
            self.code.block = here
        for name, choices in zip(names, zip(*incoming, strict=True), strict=True):
            block.phis.append(f"{name} = phi i64 {', '.join(choices)}")

    # Guards and exceptions

    def guard(self, truth: Word, exception: type[BaseException] | None = None) -> None:
        """Goes on only if it is true. Otherwise it raises the exception, or without one, bails."""
        if isinstance(truth, int):
            if not truth:
                self.throw(exception)
            return
        label, good = self._handler_of(exception), self.code.new_block()
        self.code.branch(truth, good, self._target(label) if label else self._failure(exception))
        self.code.block = good

    def throw(self, exception: type[BaseException] | None = None) -> NoReturn:
        if label := self._handler_of(exception):
            self.jump(label)
        self.code.jump(self._failure(exception))
        raise DeadEnd

    def check_status(self, status: Word) -> None:
        """After a call, which may have raised any of the exceptions that have a status."""
        code, good = self.code, self.code.new_block()
        failed = code.compare("ne", status, 0)
        masks: dict[Label, int] = {}
        for exception, number in EXCEPTIONS.items() if self.scope.handlers else ():
            if label := self._handler_of(exception):
                masks[label] = masks.get(label, 0) | 1 << number
        for label, mask in masks.items():
            code.branch(failed, test := code.new_block(), good)
            code.block, failed = test, 1
            caught = code.binary("and", code.binary("lshr", mask, status), 1)
            code.branch(caught, self._target(label), following := code.new_block())
            code.block = following
        exit = self._failure(None) if self.at or self.scope.handlers else self._exit(status)
        if masks:
            code.jump(exit)
        else:
            code.branch(failed, exit, good)
        code.block = good

    def _handler_of(self, exception: type[BaseException] | None) -> Label | None:
        handlers = self.scope.handlers if exception else ()
        return next((h.label for h in handlers if exception and issubclass(exception, h.catches)), None)

    def _failure(self, cause: type[BaseException] | str | None) -> BasicBlock:
        """The runtime passes an exception on. The user's function leaves it to the interpreter."""
        if self.at is None:
            if isinstance(cause, str):
                self.obstacles.append(Unsupported(cause))
            return self._exit(EXCEPTIONS.get(cause, BAIL) if isinstance(cause, type) else BAIL)
        reason = cause if isinstance(cause, str) else f"raises {cause.__name__}" if cause else "fails a guard"
        if (key := (self.at[0], reason)) not in self.blames:
            self.blames[key] = Unsupported(reason, *self.at)
            if isinstance(cause, str):
                self.obstacles.append(self.blames[key])
        return self._exit(BAIL | list(self.blames).index(key) + 1 << BLAME_SHIFT)

    def _exit(self, status: Word) -> BasicBlock:
        if status not in self._exits:
            here = self.code.block
            self.code.block = self._exits[status] = self.code.new_block()
            self.code.finish([status])
            self.code.block = here
        return self._exits[status]
