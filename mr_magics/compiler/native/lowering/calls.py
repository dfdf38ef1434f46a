"""Calls. A function is inlined, unless it is native. A generator is inlined where it is consumed."""

from __future__ import annotations

import ast
import contextlib
import functools
import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timezone
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType, ModuleType, NoneType
from typing import Any

from mr_magics.compiler.native.lowering import captures, ir, rules
from mr_magics.compiler.native.lowering.arithmetic import NUMBERS, calculate
from mr_magics.compiler.native.lowering.captures import NotebookReads, Place
from mr_magics.compiler.native.lowering.flow import Handler, Label, SourceScope, Variable
from mr_magics.compiler.native.lowering.names import (
    CallFrame,
    FixedDict,
    Names,
    dialect,
    outline,
    time_fields,
)
from mr_magics.compiler.native.lowering.rules import (
    COMPTIME,
    INTRINSICS,
    NATIVE,
    PURE,
    RULES,
    Operation,
    Rule,
)
from mr_magics.compiler.native.lowering.source import MISSING, Sources, Unsupported, own_definition
from mr_magics.compiler.native.lowering.types import (
    BOOL,
    INT,
    JSON_DICT,
    JSON_LIST,
    SCALARS,
    Container,
    Facts,
    Local,
    TaggedUnion,
    Type,
    cells_in,
    is_named_tuple,
    join,
)
from mr_magics.compiler.native.lowering.values import NOTHING, TRUE, UNBOUND, Value, record, static
from mr_magics.core.modules import is_installed

Keywords = Mapping[str, Value]
_LARGEST_FOLDED = 10_000
_LOOK_UPS = (operator.getitem, operator.contains, dict.get, len)
_IMMUTABLE = {*SCALARS, range, slice, timezone, re.Pattern, re.RegexFlag, operator.itemgetter}
_NO_KEYWORDS: Keywords = {}
_ESCAPED_STOP = Handler((StopIteration,), None)  # Python turns it into a RuntimeError


class BoundMethod:
    """Its fields are the function and its first argument."""


@dataclass(eq=False)
class Closure(Local):
    """A function of any kind, ready to inline. An inner one was made in the frame `parent`."""

    definition: ast.FunctionDef
    function: FunctionType
    parent: CallFrame | None = None
    defaults: dict[str, Value] = field(default_factory=dict)
    is_local: bool = True


@dataclass(eq=False)
class Generator(Local):
    """A call that has not begun. The variable `unused` is bound on the paths that have not consumed it."""

    closure: Closure
    arguments: dict[str, Value]
    unused: Variable
    stamps: Sequence[tuple[Value, Value]]  # of its iterables

    def __iter__(self) -> Iterator[Any]:
        raise TypeError("only compiled code can go through it")


class Calls(Names, ABC):
    def __init__(self, code: ir.Function, facts: Facts, notebook: NotebookReads, sources: Sources) -> None:
        super().__init__(code, facts, notebook)
        self.sources = sources
        self.node: ast.AST | None = None  # the innermost call, which with the site tells calls apart
        self._callers: list[ast.FunctionDef] = []

    @abstractmethod
    def run(self, statements: Sequence[ast.stmt]) -> None: ...

    def apply(self, target: Any, *arguments: Value) -> Value:
        """Calls a function that lowering itself names."""
        return self._call_known(target, arguments, _NO_KEYWORDS)

    def call(self, callee: Value, arguments: Sequence[Value], keywords: Keywords = _NO_KEYWORDS) -> Value:
        if isinstance(callee.type, TaggedUnion):
            return self.split(callee, lambda one: self.call(one, arguments, keywords))
        if callee.type.cls is BoundMethod:
            return self.call(callee.items[0], [callee.items[1], *arguments], keywords)
        if not callee.is_known or not (callable(callee.known) or isinstance(callee.known, Closure)):
            raise Unsupported("is not a function")
        return self._call_known(callee.known, arguments, keywords)

    def _call_known(self, target: Any, arguments: Sequence[Value], keywords: Keywords) -> Value:
        if isinstance(target, Closure):
            return self.inline(target, arguments, keywords)
        if not isinstance(target, Hashable):
            return self._call_object(target, arguments, keywords)
        if target in INTRINSICS and not keywords:
            return INTRINSICS[target](self, *arguments) or NOTHING
        if target in RULES or target in PURE:
            return self._folded(target, arguments, keywords) or self._by_rule(target, arguments, keywords)
        if isinstance(target, FunctionType):
            return self._call_function(target, arguments, keywords)
        return self._call_object(target, arguments, keywords)

    def _call_function(self, function: FunctionType, arguments: Sequence[Value], keywords: Keywords) -> Value:
        if function in NATIVE:
            bound = self._bound(self.closure_of(function), arguments, keywords)
            return self.call_native(
                function, [bound[name] for name in function.__annotations__ if name != "return"]
            )
        if function in COMPTIME:
            if not all(value.is_known for value in arguments):
                raise Unsupported("needs an argument that is the same for every record")
            return self.constant(function(*(value.known for value in arguments)))
        return self.inline(self.closure_of(function), arguments, keywords)

    def _call_object(self, target: Any, arguments: Sequence[Value], keywords: Keywords) -> Value:
        def part(name: str) -> Value:
            return self.fetch(Place(target, getattr, name))

        if isinstance(target, MethodType):
            return self.call(part("__func__"), [part("__self__"), *arguments], keywords)
        if isinstance(target, BuiltinMethodType | MethodWrapperType):
            if target.__name__ == "from_address" and self.frame.is_ours:
                return Value(Type(target.__self__, 1), self.words(arguments[0]))  # type: ignore[arg-type]
            if isinstance(target.__self__, ModuleType | type | NoneType):
                raise Unsupported
            return self.call(
                static(getattr(type(target.__self__), target.__name__)),
                [part("__self__"), *arguments],
                keywords,
            )
        if type(target) is functools.partial:
            given = self.captures.read(Place(target, getattr, "keywords"))[1]
            named = {name: self.constant(value) for name, value in given.items()}
            return self.call(part("func"), [*part("args").items, *arguments], named | dict(keywords))
        if isinstance(target, captures.CACHED_FUNCTION):
            result = self.call(part("__wrapped__"), arguments, keywords)
            given = [*arguments, *keywords.values()]
            if cells_in(result.type) or any(isinstance(value.type, TaggedUnion) for value in given):
                raise Unsupported("is cached, so its calls may share a result")
            return result
        if isinstance(target, type) and is_named_tuple(target):
            return self._named_tuple(target, arguments, keywords)
        if type(target).__call__ not in RULES and not captures.is_plain_object(target):
            raise Unsupported
        return self.call(
            self.fetch(Place(type(target), getattr, "__call__")), [static(target), *arguments], keywords
        )

    def _named_tuple(self, cls: Any, arguments: Sequence[Value], keywords: Keywords) -> Value:
        given = dict(zip(cls._fields, arguments, strict=False))
        fields = (
            {name: self.constant(value) for name, value in cls._field_defaults.items()}
            | given
            | dict(keywords)
        )
        if len(arguments) > len(cls._fields) or given.keys() & keywords or fields.keys() != set(cls._fields):
            raise Unsupported("has the wrong arguments")
        return record([fields[name] for name in cls._fields], cls)

    # Rules

    def _folded(self, target: Any, arguments: Sequence[Value], keywords: Keywords) -> Value | None:
        """The result, if it is the same for every record."""
        given = [*arguments, *keywords.values()]
        if isinstance(target, Operation) or target in rules.VOLATILE:
            return None
        if not given or not all(value.is_known for value in given):
            return None
        looks_up = target in _LOOK_UPS and type(given[0].known) in (dict, list, set)
        if not all(is_immutable(value.known) for value in given[looks_up:]):
            return None
        grows = target in (pow, operator.pow, operator.mul, operator.lshift)
        if grows and not all(
            type(v.known) in (int, float) and abs(v.known) < _LARGEST_FOLDED for v in given[-1:]
        ):
            return None
        if any(isinstance(value.known, range) for value in given):
            return None
        with contextlib.suppress(Exception):  # the code must raise it, if it gets here
            result = target(*(v.known for v in arguments), **{name: v.known for name, v in keywords.items()})
            if is_immutable(result) or target is str.maketrans:
                return self.constant(result)
        return None

    def _by_rule(self, target: Any, arguments: Sequence[Value], keywords: Keywords) -> Value:
        are_numbers = len(arguments) == 2 and all(value.type in NUMBERS for value in arguments)
        if are_numbers and not keywords and (result := calculate(self, target, arguments[0], arguments[1])):
            return result
        given = [*arguments, *keywords.values()]
        for rule in RULES.get(target, ()):
            verdict = self._fit(rule, arguments, keywords)
            if verdict is True:
                return self._call_function(rule.function, arguments, keywords)
            if isinstance(verdict, Value):
                return self._case_by_case(target, arguments, keywords, verdict)
        if union := next((value for value in given if isinstance(value.type, TaggedUnion)), None):
            return self._case_by_case(target, arguments, keywords, union)
        if target in PURE:
            return self.in_python(target, rules.declared_type(PURE[target]), arguments, keywords)
        for value in given:
            if hasattr(value.type.cls, "is_provisional"):
                self.facts.mark(value.type.cls)
        raise Unsupported(
            f"is not supported for {', '.join(repr(value.type) for value in given) or 'no arguments'}"
        )

    def _fit(self, rule: Rule, arguments: Sequence[Value], keywords: Keywords) -> bool | Value:
        """Whether the rule applies, or else a union for some of whose members it may."""
        code = rule.function.__code__
        positional = code.co_varnames[: code.co_argcount]
        if keywords and not rule.takes_keywords and keywords.keys() & positional:
            return False
        if _unassigned(own_definition(rule.function).args, len(arguments), tuple(keywords)) is None:
            return False
        union = None
        for name, value in [*zip(positional, arguments, strict=False), *keywords.items()]:
            allowed = rule.constraints.get(name)
            if allowed is None or allowed is value.type:
                continue
            if isinstance(allowed, Type) or not any(issubclass(m.cls, allowed) for m in value.type.members):
                return False
            union = union or (value if isinstance(value.type, TaggedUnion) else None)
        return union or True

    def _case_by_case(
        self, target: Any, arguments: Sequence[Value], keywords: Keywords, union: Value
    ) -> Value:
        def one_case(member: Value) -> Value:
            named = {name: member if value is union else value for name, value in keywords.items()}
            return self._by_rule(target, [member if value is union else value for value in arguments], named)

        return self.split(union, one_case)

    def in_python(self, target: Any, result: Type, arguments: Sequence[Value], keywords: Keywords) -> Value:
        given = [*arguments, *keywords.values()]
        if any(value.type.is_local for value in given):
            raise Unsupported("is given a function or an iterator")
        if any(
            callable(value.known) or captures.is_plain_object(value.known)
            for value in given
            if value.is_known and not is_immutable(value.known)
        ):
            raise Unsupported("is given a function or an object")
        call = _PythonCall(target, [value.known for value in given], tuple(keywords))
        varying = record([value for value in given if not value.is_known])
        return self.adopted(self.apply(rules.in_python, static(call), static(result), varying))

    # Native functions

    def call_native(self, function: Any, arguments: Sequence[Value]) -> Value:
        parameters, result = rules.signature(function)
        words = [self.machine]
        for value, kind in zip(arguments, parameters, strict=True):
            words += self.passed(value, kind)
        status, *returned = self.code.call(rules.symbol_of(function), words, result.width, function)
        self.check_status(status)
        return self.adopted(self.value(result, returned))

    def passed(self, value: Value, kind: Type) -> Sequence[ir.Word]:
        """As a native function's argument or result."""
        if value.type is BOOL and kind is INT:
            return self.words(value)
        if (
            isinstance(kind, Container)
            and kind not in (JSON_LIST, JSON_DICT)
            and isinstance(value.type, Container)
        ):
            if repr(self.facts.type_in(value.type.cells[0])) not in (repr(kind.parts[0]), "nothing"):
                raise Unsupported(f"is not supported for {value.type}")
        elif join(kind, value.type) is not kind:
            raise Unsupported(f"is not supported for {value.type}")
        return self.widened(value, kind)

    def adopted(self, value: Value) -> Value:
        """A new list from the runtime, whose type can then widen as one made here can."""
        kind = value.type
        if (
            not isinstance(kind, Container)
            or kind.cls is not list
            or not kind.cells[0].is_fixed
            or kind is JSON_LIST
        ):
            return value
        cell = self.facts.cell(self.scope.site, self.node, repr(kind))
        cell.widen(kind.parts[0])
        wider = Container(list, [cell])
        if self.facts.type_in(cell) is kind.parts[0]:
            return Value(wider, value.words)
        return self.apply(rules.converted, value, static(wider))

    # Inlining

    def closure_of(self, function: FunctionType) -> Closure:
        if dialect(function.__module__)[0]:
            return Closure(own_definition(function), function)
        if is_installed(function.__code__.co_filename) and self.scope.frame:
            raise Unsupported
        return Closure(self.sources.of(function), function)

    def inline(
        self,
        closure: Closure,
        arguments: Sequence[Value],
        keywords: Keywords = _NO_KEYWORDS,
        then: Callable[[Value], Value | None] | None = None,
    ) -> Value:
        """`then` takes the result on each path that returns one, so the paths need no common type."""
        bound = self._bound(closure, arguments, keywords)
        site = self.facts.site(self.scope.site, (self.node, closure.definition))
        done = Label()
        if outline(closure.definition).is_generator:
            iterables = _iterables(closure, bound)
            stamps = [(items, self.apply(rules.iteration_stamp, items)) for items in iterables]
            self.variables[site, "<unused>"] = TRUE
            generator = static(Generator(closure, bound, (site, "<unused>"), stamps))
            return (then(generator) or NOTHING) if then else generator
        frame = CallFrame(site, outline(closure.definition), closure.function, closure.parent)
        returned = self._enter(closure, frame, bound, self.scope.handlers)
        if then:
            self.each_edge(returned, then, done)
        return self.land(done if then else returned)

    def consume(
        self, generator: Generator, body: Callable[[Value], None], assigned: Iterable[Variable] = ()
    ) -> None:
        """Runs the generator with `body` in the place of each `yield`."""
        if generator.unused not in self.variables:
            raise Unsupported("goes on with an iterator that has been used")
        self.read(generator.unused)
        del self.variables[generator.unused]
        for items, stamp in generator.stamps:
            now = self.apply(rules.iteration_stamp, items)
            self.guard(self.code.compare("eq", self.word(now), self.word(stamp)))
        outer, at, node, callers = self.scope, self.at, self.node, self._callers

        def take(value: Value, source: ast.AST) -> None:
            inner = self.scope, self.at, self._callers
            self.scope, self.at = outer._replace(site=self.facts.site(inner[0].site, source)), at or self.at
            self._callers = callers
            try:
                body(value)
            finally:
                self.scope, self.at, self._callers = inner

        closure = generator.closure
        site = self.facts.site(outer.site, (node, generator.unused))
        frame = CallFrame(
            site, outline(closure.definition), closure.function, closure.parent, take, frozenset(assigned)
        )
        self.land(self._enter(closure, frame, generator.arguments, (_ESCAPED_STOP, *outer.handlers)))

    def _enter(
        self, closure: Closure, frame: CallFrame, bound: Keywords, handlers: tuple[Handler, ...]
    ) -> Label:
        """Lowers the function's body. Returns the label that its `return`s jump to."""
        callers, node, returned = self._callers, self.node, Label()
        if callers.count(closure.definition) > (16 if frame.is_ours else 0):
            raise Unsupported("is recursive")

        def body() -> None:
            self.scope = SourceScope(frame, frame.site, handlers, on_return=returned)
            for name in frame.outline.locals:
                self.variables[frame.site, name] = bound.get(name, UNBOUND)
            self.run(closure.definition.body)

        self._callers = [*callers, closure.definition]
        self.path(body, returned)
        self._callers, self.node = callers, node
        if not frame.outline.has_inner_functions:
            for edge in returned.edges:
                for name in frame.outline.locals:
                    edge.variables.pop((frame.site, name), None)
        return returned

    def _bound(self, closure: Closure, arguments: Sequence[Value], keywords: Keywords) -> dict[str, Value]:
        spec = closure.definition.args
        missing = _unassigned(spec, len(arguments), tuple(keywords))
        if missing is None:
            raise Unsupported("has the wrong arguments")
        positional = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)]
        bound = dict(zip(positional, arguments, strict=False))
        named = {parameter.arg for parameter in (*spec.args, *spec.kwonlyargs)}
        bound |= {name: value for name, value in keywords.items() if name in named}
        if spec.kwarg:
            rest = [record([self.constant(name), keywords[name]]) for name in keywords if name not in named]
            bound[spec.kwarg.arg] = record(rest, FixedDict)
        if spec.vararg:
            bound[spec.vararg.arg] = record(arguments[len(positional) :])
        for name in missing:
            if closure.parent:
                bound[name] = closure.defaults[name]
            elif dialect(closure.function.__module__)[0]:
                bound[name] = self.constant(captures.default(closure.function, name))
            else:
                bound[name] = self.fetch(Place(closure.function, captures.default, name))
        return bound


def _iterables(closure: Closure, bound: Keywords) -> list[Value]:
    spec, is_ours = closure.definition.args, dialect(closure.function.__module__)[0]

    def is_iterable(parameter: ast.arg) -> bool:
        return parameter.arg == ".0" or (is_ours and getattr(parameter.annotation, "id", "") == "Iterable")

    found = [bound[parameter.arg] for parameter in (*spec.posonlyargs, *spec.args) if is_iterable(parameter)]
    return found + list(bound[spec.vararg.arg].items if spec.vararg and is_iterable(spec.vararg) else ())


@functools.lru_cache(maxsize=4096)
def _unassigned(spec: ast.arguments, count: int, names: tuple[str, ...]) -> tuple[str, ...] | None:
    """The parameters that a call leaves to their defaults, or `None` if it does not fit."""
    positional = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)]
    keyword_only = [parameter.arg for parameter in spec.kwonlyargs]
    open_names = positional[max(count, len(spec.posonlyargs)) :] + keyword_only
    optional = positional[len(positional) - len(spec.defaults) :]
    optional += (name for name, value in zip(keyword_only, spec.kw_defaults, strict=True) if value)
    left = tuple(name for name in positional[count:] + keyword_only if name not in names)
    unknown = set(names) - set(open_names)
    if spec.kwarg:
        unknown &= {"**", *(parameter.arg for parameter in spec.args)}
    too_many = count > len(positional) and not spec.vararg
    return None if too_many or unknown or set(left) - set(optional) else left


def is_immutable(thing: Any) -> bool:
    if type(thing) in (tuple, frozenset):
        return all(map(is_immutable, thing))
    return type(thing) in _IMMUTABLE or time_fields(thing) is not None


@dataclass(eq=False)
class _PythonCall:
    """A function with the arguments that are known. The others, marked `MISSING`, come with each call."""

    target: Any
    arguments: list[Any]
    names: tuple[str, ...]  # of the last arguments

    def __call__(self, *varying: Any) -> Any:
        rest = iter(varying)
        given = [next(rest) if argument is MISSING else argument for argument in self.arguments]
        count = len(given) - len(self.names)
        return self.target(*given[:count], **dict(zip(self.names, given[count:], strict=True)))
