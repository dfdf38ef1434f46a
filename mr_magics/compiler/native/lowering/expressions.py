"""Expressions, and loops over anything iterable."""

from __future__ import annotations

import ast
import ctypes
import datetime
import itertools
import operator
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from types import FunctionType, ModuleType
from typing import Any, NoReturn

import numpy as np

from mr_magics.compiler.native.lowering import captures, rules
from mr_magics.compiler.native.lowering.arithmetic import NUMBERS, calculate
from mr_magics.compiler.native.lowering.calls import BoundMethod, Calls, Closure, Generator, is_immutable
from mr_magics.compiler.native.lowering.captures import Place
from mr_magics.compiler.native.lowering.flow import Label, Variable
from mr_magics.compiler.native.lowering.names import FixedList, outline, own_nodes
from mr_magics.compiler.native.lowering.rules import PURE, RULES
from mr_magics.compiler.native.lowering.source import Unsupported
from mr_magics.compiler.native.lowering.types import (
    BOOL,
    FLOAT,
    INT,
    NONE,
    SCALARS,
    Record,
    Static,
    TaggedUnion,
    Type,
    union_of,
)
from mr_magics.compiler.native.lowering.values import (
    FALSE,
    NOTHING,
    TRUE,
    Value,
    boolean,
    integer,
    record,
    static,
)

OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.MatMult: operator.matmul,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}
_CONVERSIONS = {ord("s"): str, ord("r"): repr, ord("a"): ascii}
_COLLECTORS = {ast.ListComp: list, ast.SetComp: set, ast.DictComp: dict}
_LONGEST_UNROLLED = 3
_SPREAD = static(object())
_OF_SPREAD = {zip: rules.transposed, itertools.chain: itertools.chain.from_iterable}


class Expressions(Calls):
    @abstractmethod
    def store_in(self, target: ast.expr, value: Value) -> None: ...

    def evaluate(self, node: ast.expr) -> Value:
        lower: Callable[[ast.expr], Value] | None = getattr(self, f"_{type(node).__name__}", None)
        if lower is None:
            self.note(node)
            raise Unsupported
        return lower(node)

    def note(self, node: ast.AST) -> None:
        """What is lowered next belongs to this node."""
        self.node, frame = node, self.scope.frame
        if not frame.is_ours:
            self.at = node, "" if frame.function is self.root else frame.function.__name__

    root: object = None

    # Truth

    def truth(self, value: Value) -> Value:
        if value.type is BOOL:
            return value
        if value.type is INT:
            return boolean(self.code.compare("ne", self.word(value), 0))
        return self.apply(operator.truth, value)

    def test(self, node: ast.expr, yes: Label, no: Label) -> NoReturn:
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            self.test(node.operand, no, yes)
        if not isinstance(node, ast.BoolOp):
            value = (
                self._Compare(node, is_test=True) if isinstance(node, ast.Compare) else self.evaluate(node)
            )
            self.branch(self.word(self.truth(value)), yes, no)
        for operand in node.values[:-1]:
            undecided = Label()
            labels = (undecided, no) if isinstance(node.op, ast.And) else (yes, undecided)
            self.path(lambda: self.test(operand, *labels), undecided)  # noqa: B023
            self.land(undecided)
        self.test(node.values[-1], yes, no)

    def when(self, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        return self.choose(
            lambda yes, no: self.branch(self.word(self.truth(condition)), yes, no), then, otherwise
        )

    def _BoolOp(self, node: ast.BoolOp, first: int = 0) -> Value:
        value = self.evaluate(node.values[first])
        if first == len(node.values) - 1:
            return value
        if isinstance(node.op, ast.And):
            return self.when(value, lambda: self._BoolOp(node, first + 1), lambda: value)
        return self.when(value, lambda: self.narrowed(value, [NONE]), lambda: self._BoolOp(node, first + 1))

    def narrowed(self, value: Value, without: Sequence[Type]) -> Value:
        """On a path where the value cannot be of these types."""
        rest = [member for member in value.type.members if member not in without]
        if not rest or len(rest) == len(value.type.members):
            return value
        return (
            self.member(value, rest[0]) if len(rest) == 1 else self.value(union_of(rest), self.words(value))
        )

    def _IfExp(self, node: ast.IfExp) -> Value:
        arms = (lambda: self.evaluate(node.body)), (lambda: self.evaluate(node.orelse))
        return self.choose(lambda yes, no: self.test(node.test, yes, no), *arms)

    # Operators

    def operate(self, node: ast.AST, operation: Any, a: Value, b: Value) -> Value:
        self.note(node)
        if a.type in NUMBERS and b.type in NUMBERS:
            wraps = self.frame.is_runtime
            if (wraps or not (a.is_known and b.is_known)) and (
                result := calculate(self, operation, a, b, wraps)
            ):
                return result
        return self.apply(operation, a, b)

    def _BinOp(self, node: ast.BinOp) -> Value:
        return self.operate(
            node, OPERATORS[type(node.op)], self.evaluate(node.left), self.evaluate(node.right)
        )

    def _UnaryOp(self, node: ast.UnaryOp) -> Value:
        value = self.evaluate(node.operand)
        self.note(node)
        if isinstance(node.op, ast.Not):
            return boolean(self.code.negate(self.word(self.truth(value))))
        if value.type is INT and self.frame.is_runtime:
            word = self.word(value)
            return integer(
                self.code.binary(*(("sub", 0, word) if isinstance(node.op, ast.USub) else ("xor", word, -1)))
            )
        return self.apply(OPERATORS[type(node.op)], value)

    def _Compare(
        self, node: ast.Compare, first: int = 0, left: Value | None = None, is_test: bool = False
    ) -> Value:
        left, operation = left or self.evaluate(node.left), node.ops[first]
        is_search = isinstance(operation, ast.In | ast.NotIn)
        right = (
            self._searched(node.comparators[first]) if is_search else self.evaluate(node.comparators[first])
        )
        self.note(node)
        if is_search:
            result = self.apply(operator.contains, right, left)
        elif isinstance(operation, ast.Is | ast.IsNot):
            result = self.identical(left, right)
        else:
            operands = self._without_numpy(left, right) if is_test else (left, right)
            result = self.operate(node, OPERATORS[type(operation)], *operands)
        if isinstance(operation, ast.NotIn | ast.IsNot):
            result = boolean(self.code.negate(self.word(result)))
        if first == len(node.ops) - 1:
            return result
        return self.when(result, lambda: self._Compare(node, first + 1, right, is_test), lambda: FALSE)

    def _without_numpy(self, a: Value, b: Value) -> tuple[Value, Value]:
        """Its numbers compare as Python's do, though the result is of another type."""
        x, y = (
            self.constant(v.known.item()) if type(v.known) in (np.float64, np.int64) else v for v in (a, b)
        )
        return (x, y) if x.type in NUMBERS and y.type in NUMBERS else (a, b)

    def _searched(self, node: ast.expr) -> Value:
        """A list that is only searched or looped over need not be built."""
        return record(self._spread(node.elts)) if isinstance(node, ast.List) else self.evaluate(node)

    def identical(self, a: Value, b: Value) -> Value:
        a, b = (b, a) if isinstance(b.type, TaggedUnion) else (a, b)
        if isinstance(a.type, TaggedUnion):
            if b.type is not NONE and not isinstance(b.type, Static):
                return self.split(a, lambda member: self.identical(member, b))
            is_member = any(member.kind == b.type.kind for member in a.type.members)
            return boolean(is_member and self.code.compare("eq", self.word(a), self.tag(b.type)))
        if a.type.kind != b.type.kind and (
            a.type.python_class is not b.type.python_class or not a.type.width
        ):
            return FALSE
        if a.type is BOOL:
            return boolean(self.code.compare("eq", self.word(a), self.word(b)))
        if a.type is NONE or isinstance(a.type, Static):
            return TRUE
        raise Unsupported("depends on where Python keeps its objects")

    # Names and displays

    def _Constant(self, node: ast.Constant) -> Value:
        if type(node.value) is int and self.scope.frame.is_runtime:
            return integer(self.code.binary("add", node.value, 0))
        return self.constant(node.value)

    def _Name(self, node: ast.Name) -> Value:
        try:
            return self.look_up(node.id)
        except Unsupported:
            self.note(node)
            raise

    def _NamedExpr(self, node: ast.NamedExpr) -> Value:
        self.store_in(node.target, value := self.evaluate(node.value))
        return value

    def _spread(self, nodes: Iterable[ast.expr]) -> list[Value]:
        values: list[Value] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                values.append(self.evaluate(node))
            elif issubclass((starred := self.evaluate(node.value)).type.cls, tuple):
                values += starred.items
            else:
                self.note(node)
                raise Unsupported("spreads something whose length varies")
        return values

    def _Tuple(self, node: ast.Tuple) -> Value:
        if any(isinstance(item, ast.Starred) for item in node.elts):
            return self._starred_display(node, tuple)
        value = record([self.evaluate(item) for item in node.elts])
        return self.constant(value.known) if value.is_known and len(value.items) > 32 else value

    def _List(self, node: ast.List | ast.Set, cls: type = list) -> Value:
        if any(isinstance(item, ast.Starred) for item in node.elts):
            return self._starred_display(node, cls)
        return self._display(node, cls, record([self.evaluate(item) for item in node.elts]))

    def _Set(self, node: ast.Set) -> Value:
        return self._List(node, set)

    def _Dict(self, node: ast.Dict) -> Value:
        pairs, result = [], None
        for key, value in zip(node.keys, node.values, strict=True):
            if key and result is None:
                pairs.append(record([self.evaluate(key), self.evaluate(value)]))
                continue
            result = result or self._display(node, dict, record(pairs), may_share=False)
            more = (
                record([record([self.evaluate(key), self.evaluate(value)])]) if key else self.evaluate(value)
            )
            self.note(value)
            self.apply(dict.update if key else rules.merged, result, more)
        return result or self._display(node, dict, record(pairs))

    def _display(self, node: Any, cls: type, items: Value, may_share: bool = True) -> Value:
        """A literal of constants is built once, unless the code turns out to change it."""
        self.note(node)
        is_constant = items.is_known and len(items.items) > 2 and is_immutable(items.known)
        if is_constant and may_share:
            literal = self.facts.kept.setdefault((self.scope.site, node, repr(items.known)), cls(items.known))
            self.facts.kept["literal", id(literal)] = literal
            if not self.facts.is_marked("changed", id(literal)):
                return self.constant(literal)
        value = self._by_rule(cls, [items], {})
        if is_constant and cls is set:  # Python copies it from a frozenset
            value.type.cells[0].root.traits.add("copied")  # type: ignore[attr-defined]
        return value

    def _starred_display(self, node: ast.Tuple | ast.List | ast.Set, cls: type) -> Value:
        parts = []
        for item in node.elts:
            value = self.evaluate(item.value if isinstance(item, ast.Starred) else item)
            self.note(item)
            is_whole = isinstance(item, ast.Starred)
            parts.append(
                record([value])
                if not is_whole
                else value
                if value.type.cls is tuple
                else self.apply(list, value)
            )
        self.note(node)
        if cls is set:
            raise Unsupported
        if all(part.type.cls is tuple for part in parts):
            return self.apply(cls, record([item for part in parts for item in part.items]))
        result = self._by_rule(list, [], {})
        for part in parts:
            self.apply(list.extend, result, part)
        return result if cls is list else self.apply(tuple, result)

    def _JoinedStr(self, node: ast.JoinedStr) -> Value:
        pieces = [self.evaluate(part) for part in node.values]
        if all(piece.is_known for piece in pieces):
            return self.constant("".join(piece.known for piece in pieces))
        return self.apply(rules.interpolated, *pieces)

    def _FormattedValue(self, node: ast.FormattedValue) -> Value:
        value = self.evaluate(node.value)
        spec = self.evaluate(node.format_spec) if node.format_spec else self.constant("")
        self.note(node.value)
        if node.conversion in _CONVERSIONS:
            value = self.apply(_CONVERSIONS[node.conversion], value)
        return self.apply(format, value, spec)

    # Subscripts, attributes and calls

    def _Slice(self, node: ast.Slice) -> Value:
        bounds = [self.evaluate(part) if part else NOTHING for part in (node.lower, node.upper, node.step)]
        value = record(bounds, slice)
        if all(bound.type in (INT, NONE) and bound.is_known for bound in bounds):
            value.known = slice(*(bound.known for bound in bounds))
        return value

    def _Subscript(self, node: ast.Subscript) -> Value:
        owner, index = self.evaluate(node.value), self.evaluate(node.slice)
        self.note(node)
        if issubclass(owner.type.cls, tuple | FixedList) and (item := self._fixed_item(owner, index)):
            return item
        return self.apply(operator.getitem, owner, index)

    def _fixed_item(self, owner: Value, index: Value) -> Value | None:
        if index.type.cls is slice and owner.type.cls is not FixedList:
            bounds = [item.known for item in index.items]
            is_fixed = all(bound is None or type(bound) is int for bound in bounds) and bounds[2] != 0
            return record(owner.items[slice(*bounds)]) if is_fixed else None
        if type(index.known) is not int:
            return None
        self.guard(-len(owner.items) <= index.known < len(owner.items), IndexError)
        return owner.items[index.known]

    def _Attribute(self, node: ast.Attribute) -> Value:
        owner = self.evaluate(node.value)
        self.note(node)
        return self.split(self._having(owner, node.attr), lambda member: self.attribute(member, node.attr))

    def _having(self, owner: Value, name: str) -> Value:
        """Raises `AttributeError` for the plain types that lack the attribute."""
        plain = (*SCALARS, list, dict, tuple, set)
        lacking = [
            m for m in owner.type.members if m.python_class in plain and not hasattr(m.python_class, name)
        ]
        if lacking and isinstance(owner.type, TaggedUnion):
            mask = sum(1 << self.tag(member) for member in lacking if self.tag(member) < 63)
            is_lacking = self.code.binary("and", self.code.binary("lshr", mask, self.word(owner)), 1)
            if len(self.tags) < 63:
                self.guard(self.code.compare("eq", is_lacking, 0), AttributeError)
                return self.narrowed(owner, lacking)
        self.guard(not lacking or isinstance(owner.type, TaggedUnion), AttributeError)
        return owner

    def attribute(self, owner: Value, name: str) -> Value:
        cls: Any = owner.type.cls
        if issubclass(cls, ctypes.Structure):
            address, inner = self.field(owner, name)
            return (
                integer(self.code.load(address))
                if inner is ctypes.c_int64
                else Value(Type(inner, 1), [address])
            )
        if name in getattr(cls, "_fields", ()) and isinstance(owner.type, Record):
            return owner.items[tuple(cls._fields).index(name)]
        thing = owner.known
        if isinstance(owner.type, Static):
            if self.frame.is_ours and not isinstance(thing, Generator):
                return self.constant(getattr(thing, name))
            if isinstance(thing, ModuleType | type) or captures.is_plain_object(thing):
                found = self.fetch(Place(thing, captures.attribute, name))
                is_property = isinstance(found.known, property) and not isinstance(thing, type)
                return (
                    self.call(self.fetch(Place(found.known, getattr, "fget")), [owner])
                    if is_property
                    else found
                )
        return self._class_attribute(owner, name)

    def _class_attribute(self, owner: Value, name: str) -> Value:
        found = getattr(owner.type.cls, name, None) or getattr(owner.type.python_class, name, None)
        if isinstance(found, property) and isinstance(found.fget, FunctionType) and found not in RULES:
            return self.apply(found.fget, owner)
        if callable(found) and getattr(found, "__self__", None) is None:
            return record([static(found), owner], BoundMethod)
        if isinstance(found, Hashable) and (found in RULES or found in PURE):
            return static(found) if callable(found) else self.apply(found, owner)
        raise Unsupported

    def field(self, structure: Value, name: str) -> tuple[Any, type]:
        """The address and the C type of a structure's field."""
        cls: Any = structure.type.cls
        inner = next(dict(base._fields_)[name] for base in cls.__mro__ if name in vars(base))
        return self.code.binary("add", self.word(structure), getattr(cls, name).offset), inner

    def _Call(self, node: ast.Call) -> Value:
        method = node.func if isinstance(node.func, ast.Attribute) else None
        callee = self.evaluate(method.value if method else node.func)
        if method and isinstance(callee.type, TaggedUnion):
            self.note(node)
            callee = self._having(callee, method.attr)
        if method and not isinstance(callee.type, TaggedUnion):
            self.note(node)
            callee, method = self.attribute(self._having(callee, method.attr), method.attr), None
        arguments = self._arguments(node, callee if not method else NOTHING)
        if arguments and arguments[0] is _SPREAD:
            return self.apply(_OF_SPREAD[callee.known], arguments[1])
        keywords = {part.arg or "**": self.evaluate(part.value) for part in node.keywords}
        self.note(node)
        if method:
            return self.split(
                callee, lambda one: self.call(self.attribute(one, method.attr), arguments, keywords)
            )
        return self.call(callee, arguments, keywords)

    def _arguments(self, node: ast.Call, callee: Value) -> list[Value]:
        """A last `*items` whose length varies is guarded to be as long as the callee needs."""
        last = node.args[-1] if node.args else None
        if not isinstance(last, ast.Starred):
            return self._spread(node.args)
        arguments, items = self._spread(node.args[:-1]), self.evaluate(last.value)
        self.note(node)
        if issubclass(items.type.cls, tuple):
            return [*arguments, *items.items]
        if not arguments and not node.keywords and any(callee.known is known for known in _OF_SPREAD):
            return [_SPREAD, items]
        count = _usual_count(callee) - len(arguments) - len(node.keywords)
        if count <= 0 or self.frame.is_ours:
            raise Unsupported("spreads something whose length varies")
        scope, self.scope = self.scope, self.scope._replace(handlers=())
        arguments += self.apply(rules.unpacked, items, integer(count), NOTHING).items
        self.scope = scope
        return arguments

    # Inner functions

    def closure(self, definition: ast.FunctionDef) -> Value:
        spec, frame = definition.args, self.frame
        positional = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)]
        given = [*zip(positional[::-1], spec.defaults[::-1], strict=False)][::-1]
        given += [
            (name.arg, value) for name, value in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if value
        ]
        defaults = {name: self.evaluate(value) for name, value in given}
        names = {node.id for node in ast.walk(definition) if isinstance(node, ast.Name)} - outline(
            definition
        ).locals
        if defaults or any(map(frame.variable, names)):
            return static(Closure(definition, frame.function, frame, defaults))
        # It takes nothing from this call, so it can be stored, as in a `defaultdict`.
        free = Closure(definition, frame.function, frame, is_local=False)
        return static(self.facts.kept.setdefault((definition, frame.function), free))

    def _Lambda(self, node: ast.Lambda) -> Value:
        return self.closure(_definition(node, lambda: (node.args, [ast.Return(node.body)])))

    def _GeneratorExp(self, node: ast.GeneratorExp | ast.ListComp | ast.SetComp | ast.DictComp) -> Value:
        items = self._searched(node.generators[0].iter)
        self.note(node)
        definition = _definition(node, lambda: _comprehension(node))
        return self.inline(Closure(definition, self.frame.function, self.frame), [items])

    def _ListComp(self, node: ast.ListComp | ast.SetComp | ast.DictComp) -> Value:
        return self.apply(_COLLECTORS[type(node)], self._GeneratorExp(node))

    _SetComp = _DictComp = _ListComp

    # Iteration

    def iterate(self, items: Value, body: Callable[[Value], None], assigned: Iterable[Variable] = ()) -> None:
        """Lowers `body` for each item. `assigned` are variables that it is known to change."""
        if isinstance(items.type, TaggedUnion):
            self.split(items, lambda member: self.iterate(member, body, assigned))
        elif isinstance(items.known, Generator):
            self.consume(items.known, body, assigned)
        elif not issubclass(items.type.cls, tuple | FixedList):
            self.iterate(self.apply(rules.each, items), body, assigned)
        elif self._is_better_looped(items):
            looped = self._display(self.node, list, items)
            self.iterate(looped, body, assigned)
        else:
            scope = self.scope
            for place, item in enumerate(items.items):
                self.scope = self.within(scope, place)
                body(item)
            self.scope = scope

    def _is_better_looped(self, items: Value) -> bool:
        is_long = not self.frame.is_ours and len(items.items) > _LONGEST_UNROLLED
        return is_long and all(item.type in (INT, FLOAT) or item.type.cls is str for item in items.items)


def _usual_count(callee: Value) -> int:
    """Of its arguments, or 0."""
    thing = callee.known
    if isinstance(thing, FunctionType):
        return thing.__code__.co_argcount
    if isinstance(thing, Closure):
        return len(thing.definition.args.args)
    return (
        3 if thing is datetime.date else len(getattr(thing, "_fields", ())) if isinstance(thing, type) else 0
    )


def _definition(node: ast.AST, parts: Callable[[], tuple[ast.arguments, list[ast.stmt]]]) -> ast.FunctionDef:
    """A lambda or a comprehension as the function that it stands for, made once."""
    if "definition" not in vars(node):
        definition = ast.parse("def _(): pass").body[0]
        assert isinstance(definition, ast.FunctionDef)
        definition.args, definition.body = parts()
        for statement in own_nodes(definition.body):
            if isinstance(statement, ast.stmt | ast.expr) and not hasattr(statement, "lineno"):
                ast.copy_location(statement, node)
        if not isinstance(node, ast.Lambda):  # its `:=` binds in the function around it
            outer = {part.target.id for part in ast.walk(node) if isinstance(part, ast.NamedExpr)}
            vars(definition)["outline"] = replace(
                outline(definition), locals=outline(definition).locals - outer
            )
        vars(node)["definition"] = definition
    found: ast.FunctionDef = vars(node)["definition"]
    return found


def _comprehension(node: Any) -> tuple[ast.arguments, list[ast.stmt]]:
    item = ast.Tuple([node.key, node.value], ast.Load()) if isinstance(node, ast.DictComp) else node.elt
    body: ast.stmt = ast.Expr(ast.Yield(item))
    for clause in reversed(node.generators):
        for condition in reversed(clause.ifs):
            body = ast.If(condition, [body], [])
        source = ast.Name(".0", ast.Load()) if clause is node.generators[0] else clause.iter
        body = ast.For(clause.target, source, [body], [])
    return ast.arguments([], [ast.arg(".0")], None, [], [], None, []), [body]
