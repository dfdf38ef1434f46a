"""Finds all that a job's functions take from the notebook, by following what pickling them would."""

from __future__ import annotations

import builtins
import importlib
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

from mr_magics.core.errors import UsageError
from mr_magics.core.modules import is_installed, is_own_source, own_modules
from mr_magics.engine.shipping.effects import (
    CodeFacts,
    LookupTable,
    as_table,
    facts_of,
    only_reads,
    plainly_changed,
)
from mr_magics.engine.shipping.pickler import (
    LOCKS,
    CachedFunction,
    CodePickler,
    Reduced,
    module_exporting,
    own_modules_by_value,
)
from mr_magics.engine.shipping.variables import (
    ABSENT,
    Attributes,
    Callables,
    Cell,
    Defaults,
    Globals,
    Key,
    Reach,
    Scope,
    Variables,
    is_constant,
    is_special,
)

LARGE_VARIABLE = 10**6
_ITEM_BYTES = 10
_ADVICE = "create it in worker_init"
_FOR_A_GENERATOR = "use iter(list(...)), or an iterator such as itertools.count()"
_RANDOM_NAMES = {"random", "seed"}


@dataclass
class _Content:
    """What is in a value, up to the user's functions, classes and modules."""

    code: list[Any] = field(default_factory=list)
    size: int = 0
    table: LookupTable | None = None
    is_random: bool = False
    obstacle: Exception | None = None  # why it cannot be pickled
    has_iterator: bool = False  # among the parts that cannot


@dataclass
class _Unit:
    """A function, a class or a module."""

    keys: list[Key]
    scopes: list[int]  # those that are its own
    code: list[Any] = field(default_factory=list)  # what it refers to, other than by a variable
    facts: CodeFacts | None = None


class _Scanner(CodePickler):
    def __init__(self, modules: list[ModuleType]) -> None:
        super().__init__(self._count, modules)
        self._content = _Content()

    def scan(self, value: Any) -> _Content:
        if table := as_table(value):
            return _Content(size=table.items * _ITEM_BYTES, table=table)
        self._content = _Content()
        try:
            self.dump(value)
        except Exception as error:
            self._content.obstacle = error
        self.clear_memo()
        return self._content

    def reducer_override(self, value: Any) -> Reduced:
        reduced = super().reducer_override(value)
        home = value if isinstance(value, ModuleType) else module_exporting(value)
        self._content.is_random |= bool(home and "random" in home.__name__.split("."))
        if reduced is NotImplemented or not self._is_own_code(value, reduced):
            return reduced
        self._content.code.append(value)
        return int, ()

    def unpicklable(self, value: object, error: Exception) -> Reduced:
        self._content.obstacle = self._content.obstacle or error
        self._content.has_iterator |= isinstance(value, Iterator)
        return int, ()

    def _is_own_code(self, value: Any, reduced: Reduced) -> bool:
        if isinstance(value, FunctionType):
            return not is_installed(value.__code__.co_filename)
        if isinstance(value, CachedFunction):
            return not isinstance(reduced, str)
        if isinstance(value, ModuleType):
            return value in self.shells
        return isinstance(value, type) and value in self.classes

    def _count(self, data: Any) -> None:
        self._content.size += memoryview(data).nbytes


class Captures:
    """`roots` are the functions of steps, or on a worker the modules that those import as they run."""

    def __init__(self, roots: Iterable[object], variables: Variables | None = None) -> None:
        self.variables = variables or Variables()
        self._roots: list[Any] = [root for root in roots if callable(root) or isinstance(root, ModuleType)]
        self._scopes: dict[tuple[type, int], int] = {}
        self._units: dict[int, _Unit] = {}  # all of these by identity
        self._contents: dict[int, _Content] = {}
        self._scanned: list[object] = []  # alive, so that no other object gets their identity
        self._values: dict[Key, Any] = {}
        self._callables: dict[int, Key] = {}
        with own_modules_by_value() as modules:
            self._scanner = _Scanner(modules)
            self._survey()
        self._prove_read_only()

    def reach(self, roots: Iterable[object]) -> Reach:
        keys, units = self._reached(roots)
        facts = [unit.facts for unit in units if unit.facts]
        names = {name for fact in facts for name in fact.names}
        imports = any(is_own_source(name) for fact in facts for name in fact.imports)
        scopes = {scope for unit in units for scope in unit.scopes}
        if computes_names := any(fact.computes_names for fact in facts):
            scopes.update(scope for scope, _ in keys)
        return Reach(
            frozenset(keys),
            frozenset(scopes),
            len(self.variables.scopes) if imports else None,
            may_change=imports
            or computes_names
            or any(fact.assigned or fact.sets_attributes for fact in facts)
            or any(map(self._is_mutable, keys)),
            is_random=bool(names & _RANDOM_NAMES) or any(self._content(key).is_random for key in keys),
        )

    def imports(self) -> set[str]:
        """The modules that the functions import as they run."""
        facts = (unit.facts for unit in self._reached(self._roots)[1])
        return {name for fact in facts if fact for name in fact.imports}

    def named_values(self) -> Iterator[dict[str, Any]]:
        """Each small variable by itself, since two may have one name."""
        return ({key[1]: value} for key, value in self._values.items() if key not in self.variables.large)

    def plain_changes(self, root: object) -> list[Key]:
        """The variables that this very function evidently changes."""
        unit = self._units.get(id(root))
        if not unit or not isinstance(root, FunctionType):
            return []
        if not (unit.facts and unit.facts.assigned) and not any(map(self._is_mutable, unit.keys)):
            return []
        names, scopes = plainly_changed(root), self.variables.scopes
        return [key for key in unit.keys if key[1] in names and not isinstance(scopes[key[0]], Attributes)]

    def references(self) -> dict[int, int | Key]:
        """By identity, how a program names the code and the objects that travel among the variables."""
        objects = {id(value): key for key, value in self._values.items() if self._is_object(key)}
        return {**objects, **{id(part): number for number, part in enumerate(self.variables.code)}}

    def imported_instead(self) -> dict[int, tuple[str, str]]:
        """By identity, the module and name of what cannot be pickled, but comes with importing that module.

        Anything else that the functions reach, and that cannot be pickled, is refused.
        """
        found = {}
        for key in sorted(self._reached(self._roots)[0]):
            value, content = self._values.get(key), self._content(key)
            obstacle = "it could not connect their processes" if self._coordinates(key) else content.obstacle
            if not obstacle:
                continue
            if (
                type(value) in (dict, list, tuple, set)
                or content.has_iterator
                or not (home := self._home(value))
            ):
                advice = _FOR_A_GENERATOR if isinstance(value, GeneratorType) else _ADVICE
                raise cannot_send(f"the variable {self.variables.label(key)!r}", obstacle, advice)
            found[id(value)] = home
        return found

    def _survey(self) -> None:
        callables = Callables({})
        for root in self._roots:
            if id(root) not in self._callables and not is_constant(root):
                callables.owner[name := str(len(callables.owner))] = root
                self._callables[id(root)] = self._keys(callables, callables, [name])[0]
        pending = [code for root in reversed(self._roots) for code in self._scan(root).code]
        while pending:
            if id(code := pending.pop()) not in self._units:
                unit = self._units[id(code)] = self._unit(code)
                self.variables.code.append(code)
                pending += [*unit.code, *(inner for key in unit.keys for inner in self._content(key).code)]

    def _unit(self, code: Any) -> _Unit:
        if isinstance(code, ModuleType):
            return _Unit(self._keys(Globals(code), vars(code), sorted(Globals(code).values())), [])
        attributes = Attributes(code)
        special = {name: value for name, value in vars(code).items() if is_special(name)}
        if isinstance(code, type):
            special |= {"bases": code.__bases__, "metaclass": type(code)}
        unit = _Unit(self._keys(attributes, code, attributes.values()), [self._number(attributes, code)])
        unit.code = [inner for value in special.values() for inner in self._scan(value).code]
        if isinstance(code, FunctionType):
            unit.facts = facts = facts_of(code.__code__)
            # A name that is not set yet may be by the time that the function runs.
            names = facts.globals - (vars(builtins).keys() - code.__globals__.keys() - facts.assigned)
            unit.keys += self._keys(Globals(code), code.__globals__, sorted(names))
            unit.keys += self._keys(Defaults(code), code, Defaults(code).values())
            for name, cell in zip(code.__code__.co_freevars, code.__closure__ or (), strict=True):
                unit.keys += self._keys(Cell(code, name), cell, [name])
        return unit

    def _number(self, scope: Scope, identity: object) -> int:
        scopes = self.variables.scopes
        number = self._scopes.setdefault((type(scope), id(identity)), len(scopes))
        if number == len(scopes):
            scopes.append(scope)
        return number

    def _keys(self, scope: Scope, identity: object, names: Iterable[str]) -> list[Key]:
        number = self._number(scope, identity)
        keys = [(number, name) for name in names if not is_special(name) or isinstance(scope, Cell)]
        values = scope.names if isinstance(scope, Globals) else scope.values()
        for key in keys:
            self._values[key] = values.get(key[1], ABSENT)
            self.variables.used.add(key)
            if self._content(key).size > LARGE_VARIABLE or self._content(key).obstacle:
                self.variables.large.add(key)
        return keys

    def _scan(self, value: Any) -> _Content:
        if id(value) not in self._contents:
            self._contents[id(value)] = self._scanner.scan(value)
            self._scanned.append(value)
        return self._contents[id(value)]

    def _content(self, key: Key) -> _Content:
        return self._scan(self._values.get(key))

    def _is_object(self, key: Key) -> bool:
        return key in self.variables.large or not is_constant(self._values[key])

    def _is_mutable(self, key: Key) -> bool:
        return key not in self.variables.read_only and not is_constant(self._values.get(key))

    def _reached(self, roots: Iterable[object]) -> tuple[set[Key], list[_Unit]]:
        """Of a module, only the names count that some reached function spells out."""
        roots = [root for root in roots if id(root) in self._contents]
        keys = {self._callables[id(root)] for root in roots if id(root) in self._callables}
        pending = [code for root in roots for code in self._scan(root).code]
        units: dict[int, _Unit] = {}
        modules: list[ModuleType] = []

        def follow(found: Iterable[Key]) -> None:
            for key in set(found) - keys:
                keys.add(key)
                pending.extend(self._content(key).code)

        while pending:
            if isinstance(code := pending.pop(), ModuleType):
                modules.append(code)
            elif id(code) not in units:
                unit = units[id(code)] = self._units[id(code)]
                pending += unit.code
                follow(unit.keys)
            if not pending:
                follow(self._named(modules, units.values()))
        return keys, list(units.values())

    def _named(self, modules: Sequence[ModuleType], units: Iterable[_Unit]) -> list[Key]:
        facts = [unit.facts for unit in units if unit.facts]
        numbers = {self._scopes[Globals, id(vars(module))] for module in modules}
        named = [(number, name) for number in numbers for fact in facts for name in fact.names]
        if any(fact.computes_names for fact in facts):
            every = (key for module in modules for key in self._units[id(module)].keys)
            named += (key for key in every if not self._content(key).obstacle)
        return named

    def _prove_read_only(self) -> None:
        functions = [
            code for code in self.variables.code if id(code) in self._units and isinstance(code, FunctionType)
        ]
        if any(facts_of(function.__code__).computes_names for function in functions):
            functions = []
        called = {id(code) for key in self._values for code in self._content(key).code}
        called |= {id(code) for unit in self._units.values() for code in unit.code}
        steps = {id(root) for root in self._roots} - called
        names: defaultdict[int, list[Key]] = defaultdict(list)
        for key, value in self._values.items():
            names[id(value)].append(key)
        for keys in names.values():
            if not (table := self._content(keys[0]).table):
                continue
            uses = ((function, name) for function in functions for _, name in keys)
            proofs = (only_reads(one, name, table, is_step=id(one) in steps) for one, name in uses)
            if not table.depth or (functions and all(proofs)):
                self.variables.read_only.update(keys)

    def _coordinates(self, key: Key) -> bool:
        """A lock, an event or a queue of the notebook is meant to be shared, which copies are not."""
        value, scope = self._values.get(key), self.variables.scopes[key[0]]
        if type(value) not in LOCKS and type(value).__module__ not in ("threading", "queue"):
            return False
        steps = (root for root in self._roots if id(root) in self._units and not hasattr(root, "__wrapped__"))
        is_named = any(key in self._units[id(root)].keys for root in steps)
        return is_named and isinstance(scope, Globals | Cell) and not self._home(value)

    def _home(self, value: object) -> tuple[str, str] | None:
        for (number, name), held in self._values.items():
            if held is value and isinstance(scope := self.variables.scopes[number], Globals):
                module = scope.names.get("__name__", "")
                if own_modules([module]) and vars(sys.modules[module]) is scope.names:
                    return module, name
        return None


def imported(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def cannot_send(what: str, reason: object, advice: str = _ADVICE) -> UsageError:
    return UsageError(f"{what} cannot be sent to the workers ({reason}); {advice}")
