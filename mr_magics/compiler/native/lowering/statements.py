"""Statements, and the passes over a whole function."""

from __future__ import annotations

import ast
import contextlib
import ctypes
import importlib
import operator
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from mr_magics.compiler.native.lowering import captures, ir, rules
from mr_magics.compiler.native.lowering.arithmetic import NUMBERS
from mr_magics.compiler.native.lowering.captures import NotebookReads, Place
from mr_magics.compiler.native.lowering.expressions import OPERATORS, Expressions
from mr_magics.compiler.native.lowering.flow import DeadEnd, Handler, Label, TooLong, Variable
from mr_magics.compiler.native.lowering.names import assigned_names, own_nodes
from mr_magics.compiler.native.lowering.source import Sources, Unsupported
from mr_magics.compiler.native.lowering.types import NONE, Facts, Static, Type
from mr_magics.compiler.native.lowering.values import NOTHING, UNBOUND, Value, integer, static

_MOST_PASSES = 24
_IN_PLACE = {
    name: getattr(operator, "i" + function.__name__.rstrip("_"), None) for name, function in OPERATORS.items()
}


class Lowering(Expressions):
    """One pass over one function."""

    can_finish = False

    def fill(self, body: Callable[[Lowering], object]) -> None:
        """The whole function, which returns nothing on the paths that `body` leaves open."""

        def whole() -> NoReturn:
            body(self)
            self.returning(NONE)(NOTHING)

        self.path(whole, Label())
        self.close_loops()

    def beside(self, name: str, parameters: int, width: int = 0, linkage: str = "") -> Lowering:
        """For another function of the same module and pass."""
        code = ir.Function(self.code.module, name, parameters, ir.result_type(width), linkage)
        other = Lowering(code, self.facts, self.captures, self.sources)
        other.slots = self.slots
        return other

    def returning(self, kind: Type) -> Callable[[Value], NoReturn]:
        def leave(value: Value) -> NoReturn:
            self.code.finish([0, *self.passed(value, kind)])
            self.can_finish = True
            raise DeadEnd

        return leave

    def run(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self.note(statement)
            lower = getattr(self, f"_{type(statement).__name__}", None)
            if lower is None:
                raise Unsupported
            lower(statement)

    def _Pass(self, node: ast.stmt) -> None:
        pass

    _Global = _Nonlocal = _Pass

    def _Expr(self, node: ast.Expr) -> None:
        consume = self.frame.consume
        if isinstance(node.value, ast.Yield) and consume:
            value = self.evaluate(node.value.value) if node.value.value else NOTHING
            self.note(node)
            consume(value, node)
        elif isinstance(node.value, ast.YieldFrom) and consume:
            items = self.evaluate(node.value.value)
            self.note(node)
            self.iterate(items, lambda item: consume(item, node), self.frame.consumer_assigns)
        else:
            self.evaluate(node.value)

    def _Return(self, node: ast.Return) -> None:
        assert self.scope.on_return
        self.jump(self.scope.on_return, self.evaluate(node.value) if node.value else NOTHING)

    def _FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise Unsupported
        self.bind(node.name, self.closure(node))

    def _Import(self, node: ast.Import) -> None:
        for alias in node.names:
            module = _imported(alias.name)
            top = alias.name.partition(".")[0]
            self.bind(alias.asname or top, static(module if alias.asname else sys.modules[top]))

    def _ImportFrom(self, node: ast.ImportFrom) -> None:
        module = _imported("" if node.level else node.module or "")
        for alias in node.names:
            self.bind(alias.asname or alias.name, self.fetch(Place(module, captures.attribute, alias.name)))

    # Assignment

    def _Assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        for target in node.targets:
            self.store_in(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.store_in(node.target, self.evaluate(node.value))

    def store_in(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self.bind(target.id, value)
        elif isinstance(target, ast.Tuple | ast.List):
            self._unpack(target, value)
        else:
            self._accessors(target)[1](value)

    def _unpack(self, target: ast.Tuple | ast.List, value: Value) -> None:
        targets = target.elts
        star = next((i for i, part in enumerate(targets) if isinstance(part, ast.Starred)), None)
        if star is not None or not issubclass(value.type.cls, tuple) or len(value.items) != len(targets):
            self.note(target)
            counts = (len(targets), None) if star is None else (star, len(targets) - star - 1)
            value = self.apply(rules.unpacked, value, *map(self.constant, counts))
        for part, item in zip(targets, value.items, strict=True):
            self.store_in(part.value if isinstance(part, ast.Starred) else part, item)

    def _accessors(self, target: ast.expr) -> tuple[Callable[[], Value], Callable[[Value], Any]]:
        """How to read and to write a target, whose own parts are evaluated once."""
        if isinstance(target, ast.Name):
            return lambda: self.look_up(target.id), lambda value: self.bind(target.id, value)
        assert isinstance(target, ast.Subscript | ast.Attribute)
        owner = self.evaluate(target.value)
        index = self.evaluate(target.slice) if isinstance(target, ast.Subscript) else NOTHING

        def get() -> Value:
            self.note(target)
            if isinstance(target, ast.Attribute):
                return self.attribute(owner, target.attr)
            return self.apply(operator.getitem, owner, index)

        def put(value: Value) -> None:
            self.note(target)
            if isinstance(target, ast.Attribute):
                self._set_attribute(owner, target.attr, value)
            else:
                self.apply(operator.setitem, owner, index, value)

        return get, put

    def _set_attribute(self, owner: Value, name: str, value: Value) -> None:
        cls = owner.type.cls
        if issubclass(cls, ctypes.Structure):
            self.code.store(self.field(owner, name)[0], self.word(value))
            return
        is_plain = isinstance(owner.type, Static) and captures.is_plain_object(owner.known)
        if (
            not is_plain
            or cls.__setattr__ is not object.__setattr__
            or isinstance(getattr(cls, name, 0), property)
        ):
            raise Unsupported("changes an object")
        self.assign(Place(owner.known, captures.attribute, name), value)

    def _AugAssign(self, node: ast.AugAssign) -> None:
        get, put = self._accessors(node.target)
        a, b = get(), self.evaluate(node.value)
        operations = OPERATORS if a.type in NUMBERS and b.type in NUMBERS else _IN_PLACE
        put(self.operate(node, operations[type(node.op)], a, b))

    def _Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript):
                owner, index = self.evaluate(target.value), self.evaluate(target.slice)
                self.note(node)
                self.apply(operator.delitem, owner, index)
            elif isinstance(target, ast.Name) and (variable := self.frame.variable(target.id)):
                self.read(variable)
                self.variables[variable] = UNBOUND
            else:
                raise Unsupported

    # Branches and loops

    def _If(self, node: ast.If) -> None:
        arms = (lambda: self.run(node.body)), (lambda: self.run(node.orelse))
        self.choose(lambda yes, no: self.test(node.test, yes, no), *arms)

    def _While(self, node: ast.While) -> None:
        ended, left = Label(), Label()

        def one_round(again: Label) -> None:
            inside = Label()
            self.path(lambda: self.test(node.test, inside, ended), inside)
            self.land(inside)
            if not self.frame.is_runtime:
                self.poll()
            self.scope = self.scope._replace(on_break=left, on_continue=again)
            self.run(node.body)

        self.loop(node, self._assigned_in(node), one_round)
        self.from_label(ended, lambda: self.run(node.orelse), left)
        self.land(left)

    def _For(self, node: ast.For) -> None:
        items, left = self._searched(node.iter), Label()

        def one_round(item: Value) -> None:
            following = Label()

            def body() -> None:
                self.scope = self.scope._replace(on_break=left, on_continue=following)
                if not self.frame.is_ours:
                    self.poll()
                self.store_in(node.target, item)
                self.run(node.body)

            self.path(body, following)
            self.land(following)

        def whole() -> None:
            self.note(node)
            self.iterate(items, one_round, self._assigned_in(node))
            self.run(node.orelse)

        self.path(whole, left)
        self.land(left)

    def _assigned_in(self, loop: ast.While | ast.For) -> set[Variable]:
        if "assigns" not in vars(loop):
            yields = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in own_nodes([loop]))
            vars(loop)["assigns"] = assigned_names([loop]), yields
        names, yields = vars(loop)["assigns"]
        own = set(filter(None, map(self.frame.variable, names)))
        return own | self.frame.consumer_assigns if yields else own

    def _Break(self, node: ast.Break) -> None:
        assert self.scope.on_break
        self.jump(self.scope.on_break)

    def _Continue(self, node: ast.Continue) -> None:
        assert self.scope.on_continue
        self.jump(self.scope.on_continue)

    def _Match(self, node: ast.Match) -> None:
        subject, done = self.evaluate(node.subject), Label()
        for case in node.cases:
            other = Label()

            def attempt(case: ast.match_case = case, other: Label = other) -> None:
                self._fit_pattern(case.pattern, subject, other)
                if case.guard:
                    self._unless(self.evaluate(case.guard), other)
                self.run(case.body)

            self.path(attempt, done)
            if not other.edges:
                break
            self.land(other)
        else:
            self.path(lambda: None, done)
        self.land(done)

    def _unless(self, condition: Value, label: Label) -> None:
        self.when(condition, lambda: NOTHING, lambda: self.jump(label))

    def _fit_pattern(self, pattern: ast.pattern, subject: Value, other: Label) -> None:
        """Goes on if it matches, and else jumps to `other`. Names are bound only by a whole pattern."""
        match pattern:
            case ast.MatchValue(value):
                self._unless(self.apply(operator.eq, subject, self.evaluate(value)), other)
            case ast.MatchSingleton(value):
                self._unless(self.identical(subject, self.constant(value)), other)
            case ast.MatchClass(cls, [], [], []):
                self._unless(self.apply(isinstance, subject, self.evaluate(cls)), other)
            case ast.MatchAs(inner, name):
                if inner:
                    self._fit_pattern(inner, subject, other)
                if name:
                    self.bind(name, subject)
            case ast.MatchOr([*earlier, last]):
                matched = Label()
                for option in earlier:
                    following = Label()
                    self.path(partial(self._fit_pattern, option, subject, following), matched)
                    if not following.edges:
                        break
                    self.land(following)
                else:
                    self.path(lambda: self._fit_pattern(last, subject, other), matched)
                self.land(matched)
            case ast.MatchSequence(parts) if not any(isinstance(part, ast.MatchStar) for part in parts):
                self.split(subject, lambda one: self._fit_sequence(parts, one, other))
            case _:
                raise Unsupported

    def _fit_sequence(self, parts: list[ast.pattern], subject: Value, other: Label) -> None:
        if not issubclass(subject.type.python_class, list | tuple):
            if subject.type.python_class not in (str, bytes, int, float, bool, dict, type(None)):
                raise Unsupported
            self.jump(other)
        self._unless(self.apply(operator.eq, self.apply(len, subject), integer(len(parts))), other)
        items = self.apply(rules.unpacked, subject, integer(len(parts)), NOTHING).items
        captured = [(part, item) for part, item in zip(parts, items, strict=True) if assigned_names([part])]
        if any(not isinstance(part, ast.MatchAs) or part.pattern for part, _ in captured):
            raise Unsupported
        for part, item in [
            *(pair for pair in zip(parts, items, strict=True) if pair not in captured),
            *captured,
        ]:
            self._fit_pattern(part, item, other)

    # Exceptions

    def _Raise(self, node: ast.Raise) -> None:
        made = node.exc if isinstance(node.exc, ast.Call) else None
        if node.exc is None or node.cause or (made and made.keywords):
            self.throw()
        cls = self.evaluate(made.func if made else node.exc).known
        self._raise(cls, made.args if made else [])

    def _Assert(self, node: ast.Assert) -> None:
        if __debug__:
            fail = lambda: self._raise(AssertionError, [node.msg] if node.msg else [])  # noqa: E731
            self.choose(lambda yes, no: self.test(node.test, yes, no), lambda: None, fail)

    def _raise(self, cls: Any, arguments: Sequence[ast.expr]) -> NoReturn:
        if not self.frame.is_ours and not _takes_any_arguments(cls):
            self.throw()
        if self._handler_of(cls):
            for argument in arguments:
                self.evaluate(argument)
        self.throw(cls)

    def _Try(self, node: ast.Try) -> None:
        if node.finalbody:
            self._finally(node)
        else:
            self._except(node)

    def _except(self, node: ast.Try) -> None:
        handlers = tuple(Handler(self._classes(clause.type), Label()) for clause in node.handlers)
        done = Label()
        self.from_label(self._protected(node.body, handlers), lambda: self.run(node.orelse), done)
        for clause, handler in zip(node.handlers, handlers, strict=True):
            assert handler.label
            self.from_label(handler.label, partial(self._handle, clause), done)
        self.land(done)

    def _protected(self, body: Sequence[ast.stmt], handlers: tuple[Handler, ...]) -> Label:
        def run() -> None:
            self.scope = self.scope._replace(handlers=handlers + self.scope.handlers)
            self.run(body)

        self.path(run, finished := Label())
        return finished

    def _classes(self, node: ast.expr | None) -> tuple[type[BaseException], ...]:
        found = self.evaluate(node).known if node else BaseException
        classes = found if isinstance(found, tuple) else (found,)
        if not all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in classes):
            raise Unsupported("catches something that is no exception class")
        return classes

    def _handle(self, clause: ast.ExceptHandler) -> None:
        if clause.name:  # so any use of the exception is left to the interpreter
            self.bind(clause.name, UNBOUND)
            self.exceptions.add(self.frame.variable(clause.name))
        self.run(clause.body)

    def _finally(self, node: ast.Try) -> None:
        """Each way out gets its own copy of the clause. An exception is left to the interpreter."""
        if (
            any(isinstance(part, ast.Yield | ast.YieldFrom) for part in own_nodes([node]))
            and self.frame.function is not self.root
        ):
            raise Unsupported("yields inside `finally`'s reach")
        scope, done = self.scope, Label()
        exits = {Label(): target for target in (scope.on_break, scope.on_continue, scope.on_return, done)}
        on_break, on_continue, on_return, finished = exits

        def body() -> None:
            handlers = (Handler((BaseException,), None), *scope.handlers)
            self.scope = scope._replace(
                handlers=handlers, on_break=on_break, on_continue=on_continue, on_return=on_return
            )
            self._except(node)

        self.path(body, finished)
        for number, (label, target) in enumerate(exits.items()):

            def clause(value: Value, number: int = number) -> Value:
                self.scope = self.within(scope, (node, number))
                self.run(node.finalbody)
                return value

            if target:
                self.each_edge(label, clause, target)
        self.land(done)

    def _With(self, node: ast.With) -> None:
        match node.items:
            case [ast.withitem(ast.Call(manager, classes, []), None)] if (
                self.evaluate(manager).known is contextlib.suppress
            ):
                caught, done = Label(), Label()
                handler = Handler(tuple(cls for part in classes for cls in self._classes(part)), caught)
                for label in (self._protected(node.body, (handler,)), caught):
                    self.from_label(label, lambda: None, done)
                self.land(done)
            case _:
                raise Unsupported


def _takes_any_arguments(cls: Any) -> bool:
    """Whether it is a class of exception, and making one is certain to give one of that class."""
    if not isinstance(cls, type) or not issubclass(cls, Exception):
        return False
    own = {name for base in cls.__mro__ if base.__module__ != "builtins" for name in vars(base)}
    return not own & {"__init__", "__new__"} and not issubclass(
        cls, UnicodeError | OSError | SyntaxError | ExceptionGroup
    )


def _imported(name: str) -> Any:
    """Importing anything else may have effects."""
    if name.partition(".")[0] not in sys.stdlib_module_names or name in ("this", "antigravity"):
        raise Unsupported
    return importlib.import_module(name)


def lower(
    start: Callable[[], ir.Function],
    body: Callable[[Lowering], object],
    function: object = None,
    sources: Sources | None = None,
    after: Callable[[Lowering], None] = lambda lowering: None,
) -> Lowering:
    """Repeats until the types settle. `start` gives each pass an empty function, and `body` fills it."""
    facts = Facts()
    for _ in range(_MOST_PASSES):
        lowering = Lowering(start(), facts, NotebookReads(function), sources or Sources())
        lowering.root = getattr(function, "__func__", function)
        try:
            lowering.fill(body)
            after(lowering)
        except (TooLong, RecursionError):
            raise Unsupported("it is too long to compile") from None
        lowering.check_tables()
        if facts.end_pass():
            return lowering
    raise Unsupported("its types do not settle")
