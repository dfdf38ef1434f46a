"""The state of compiling: which rows have come this way, their variables, and the steps so far."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import polars as pl

from mr_magics.compiler.ir import (
    BOOL,
    FALSE,
    NULL,
    Bail,
    Node,
    Plan,
    Scope,
    Step,
    Term,
    all_of,
    any_of,
    choose,
    narrowed,
    negate,
    node,
)
from mr_magics.compiler.runtime import kernels
from mr_magics.compiler.source import Unsupported
from mr_magics.compiler.values import Choice, Unset, Value, one_of, select

_MOST_WORK = 5000


class Ended(Exception):
    """No row goes on from here: all have returned, continued or bailed."""


@dataclass(frozen=True)
class Path:
    """Rows that have reached some point, with their variables and a result."""

    scope: Scope
    variables: Mapping[str, Value]
    value: Value = NULL


class Builder:
    def __init__(self) -> None:
        self.plan = Plan()
        self.scope: Scope = ()
        self.variables: dict[str, Value] = {}
        self._may_have_effects = True
        self._numbers = itertools.count()

    def number(self) -> int:
        """The next place in program order. It also bounds the work, which unrolling could multiply."""
        if (number := next(self._numbers)) > _MOST_WORK:
            raise Unsupported("makes the function too long to compile")
        return number

    def effect(self, kind: type[Step], *args: Term) -> None:
        if not self._may_have_effects:
            raise Unsupported("has an effect inside a comprehension")
        self.plan.steps.append(kind(self.scope, args, self.number()))

    def bail(self) -> NoReturn:
        """Leave every record that comes this way to the interpreter."""
        self.plan.steps.append(Bail(self.scope))
        raise Ended

    def guard(self, condition: Term) -> None:
        """Leave the records that fail this to the interpreter."""
        if self.knows(negate(condition)):
            self.bail()
        if not self.knows(condition):
            self.plan.steps.append(Bail(narrowed(self.scope, negate(condition))))

    def checked(self, result: Node) -> Node:
        """A node that gives a null wherever the interpreter must decide."""
        self.guard(negate(node(kernels.is_null, BOOL, result)))
        return result

    def in_python(self, function: Callable[..., Any], gives: pl.DataType, *args: Term) -> Node:
        """A pure function that has no native form, called for each distinct row."""
        result = node(kernels.in_python, gives, *args, function=function, gives=gives)
        return result if gives.is_nested() else self.checked(result)

    def knows(self, condition: Term) -> bool:
        return condition != FALSE and narrowed(self.scope, condition) == self.scope

    def path(self, value: Value = NULL) -> Path:
        return Path(self.scope, dict(self.variables), value)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Compile something, after which the rows and their variables are as before."""
        before = self.path()
        try:
            yield
        finally:
            self._resume(before)

    @contextmanager
    def without_effects(self) -> Iterator[None]:
        """For what Python may run lazily, and so later or not at all."""
        before, self._may_have_effects = self._may_have_effects, False
        try:
            yield
        finally:
            self._may_have_effects = before

    def branch(self, condition: Term, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        if self.knows(condition):
            return then()
        if self.knows(negate(condition)):
            return otherwise()
        yes, went_on = self._side(condition, then)
        no, passed_on = self._side(negate(condition), otherwise)
        if yes and no:
            scope = narrowed(self.scope, choose(condition, went_on, passed_on))
            return self._resume(_merged(scope, condition, yes, no))
        if only := yes or no:
            return self._resume(only)
        raise Ended

    def cases(self, value: Value, use: Callable[[Value], Value]) -> Value:
        """`use(value)`, compiled once for each type that the value may have."""
        if not isinstance(value, Choice):
            return use(value)

        def use_option(option: Value) -> Value:
            try:
                return use(option)
            except Unsupported:
                if option == NULL:  # such as `None.group(1)`
                    self.bail()
                raise

        def use_options(options: Sequence[tuple[Term, Value]]) -> Value:
            (condition, option), *rest = options
            if not rest:
                return use_option(option)
            return self.branch(condition, lambda: use_option(option), lambda: use_options(rest))

        return use_options(value.options)

    def all_cases(self, values: Sequence[Value], use: Callable[..., Value]) -> Value:
        i = next((i for i, value in enumerate(values) if isinstance(value, Choice)), None)
        if i is None:
            self.number()
            return use(*values)
        return self.cases(values[i], lambda one: self.all_cases([*values[:i], one, *values[i + 1 :]], use))

    def read(self, value: Value) -> Value:
        """A variable's value, without the types that these rows are known not to have."""
        if isinstance(value, Choice):
            possible = [option for option in value.options if not self.knows(negate(option[0]))]
            certain = [option for option in possible if self.knows(option[0])]
            if not possible:
                self.bail()
            value = one_of(certain[:1] or possible)
        options = [option for _, option in value.options] if isinstance(value, Choice) else [value]
        for option in options:
            if isinstance(option, Unset) and option.reason:
                raise Unsupported(option.reason)
        if Unset() in options:
            return self.cases(value, lambda option: self.bail() if option == Unset() else option)
        return value

    def join(self, start: Scope, paths: Sequence[Path], *, complete: bool) -> Value:
        """Go on with the rows of all these paths, which are `complete` if none has left another way."""
        if not paths:
            raise Ended
        conditions = [all_of(*path.scope[len(start) :]) for path in paths]
        scope = start if complete else narrowed(start, any_of(*conditions))
        result = paths[-1]
        for condition, path in reversed(list(zip(conditions, paths[:-1], strict=False))):
            result = _merged(scope, condition, path, result)
        return self._resume(result)

    def _side(self, condition: Term, compile_side: Callable[[], Value]) -> tuple[Path | None, Term]:
        with self.aside():
            self.scope = start = narrowed(self.scope, condition)
            try:
                value = compile_side()
            except Ended:
                return None, FALSE
            return self.path(value), all_of(*self.scope[len(start) :])

    def _resume(self, path: Path) -> Value:
        self.scope, self.variables = path.scope, dict(path.variables)
        return path.value


def _merged(scope: Scope, condition: Term, yes: Path, no: Path) -> Path:
    variables = {
        name: select(condition, yes.variables.get(name, Unset()), no.variables.get(name, Unset()))
        for name in {**yes.variables, **no.variables}
    }
    return Path(scope, variables, select(condition, yes.value, no.value))
