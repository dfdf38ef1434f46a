"""Finds the steps that a cell or a Python file defines."""

from __future__ import annotations

import ast
import difflib
import linecache
import symtable
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mr_magics.core.errors import UsageError
from mr_magics.languages.mrjob.importing import stand_ins_for
from mr_magics.step import ROLES, Step
from mr_magics.storage.location import Location

_USUAL_NAMES = {"map": "mapper", "reduce": "reducer", "combine": "combiner"}
_FOR_EVERY_STEP = ("conf", "files", "skip_bad_records", "state")
_PARTITIONING = (
    "keys go to reducers in sorted ranges, and the result is the same for any number of them. Remove it; "
    "for a secondary sort, use --sort-values"
)
_NOT_CALLED = {
    **dict.fromkeys(("partitioner", "partition", "get_partition", "getPartition"), _PARTITIONING),
    **dict.fromkeys(
        ("comparator", "sort_comparator", "grouping_comparator"), "use --order-by or --sort-values"
    ),
    **dict.fromkeys(("combiner_init", "combiner_final"), "a combiner has no hooks; use worker_init"),
    "setup": "name it mapper_init, reducer_init or worker_init",
    "cleanup": "name it mapper_final or reducer_final",
    "sort_values": "give it on the line, as in --sort-values $name, from an earlier cell",
    "mapper_raw": "only an MRJob class has one; use --format wholefile",
}
"""What other engines would call by its name, with what to do here."""


def steps_defined(source: str, namespace: Mapping[str, Any], options: Step) -> list[Step]:
    """The steps in plain Python `source`, which has run in `namespace`.

    Only names that the source itself binds count. The schema and the like in `options` go to the last
    step; its `conf`, `files`, `skip_bad_records` and `state` go to all.
    """
    symbols = symtable.symtable(source, "<job>", "exec").get_symbols()
    bound = [symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()]
    defined = {name: namespace[name] for name in bound if name in namespace}
    steps = _steps_in(defined, ast.parse(source))
    shared = Step(**{name: getattr(options, name) for name in _FOR_EVERY_STEP})
    if options.batch_size and any(step.batch_mapper for step in steps):
        steps = [
            replace(step, batch_size=options.batch_size) if step.batch_mapper else step for step in steps
        ]
        options = replace(options, batch_size=None)
    return [*(step.with_options_of(shared) for step in steps[:-1]), steps[-1].with_options_of(options)]


def is_mrjob_class(value: object) -> bool:
    bases = value.__mro__[1:] if isinstance(value, type) else ()
    return any((base.__module__, base.__name__) == ("mrjob.job", "MRJob") for base in bases)


def _steps_in(defined: Mapping[str, Any], tree: ast.Module) -> list[Step]:
    functions = {role: defined[role] for role in ROLES if defined.get(role) is not None}
    steps = defined.get("steps")
    for name in sorted(defined.keys() & _NOT_CALLED.keys() - _names_used(tree)):
        if callable(defined[name]) or name == "partitioner":
            raise UsageError(f"a job has no {name}, so it would never be called: {_NOT_CALLED[name]}")
    init = functions.get("worker_init")
    if isinstance(steps, list | tuple) and steps and all(isinstance(step, Step) for step in steps):
        if idle := sorted(functions.keys() - _names_used(tree) - {"worker_init"}):
            raise UsageError(
                f"steps leaves out {idle[0]}; give it to one, as in mr.Step({idle[0]}={idle[0]})"
            )
        return [
            step if step.script or step.worker_init else replace(step, worker_init=init) for step in steps
        ]
    classes = [value for value in defined.values() if is_mrjob_class(value)]
    if classes := [cls for cls in classes if not any(cls in other.__mro__[1:] for other in classes)]:
        if len(set(classes)) > 1:
            raise UsageError(
                f"found several MRJob classes ({', '.join(c.__name__ for c in classes)}); keep one"
            )
        return [Step(classes[0], worker_init=init)]
    if "steps" in defined and not functions:
        raise UsageError("steps must be a list of one or more mr.Step(...)")
    _refuse_unused_functions(tree, functions)
    return [Step(**functions)]


def _names_used(tree: ast.Module) -> set[str]:
    return {
        node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
    }


def _refuse_unused_functions(tree: ast.Module, functions: Mapping[str, Any]) -> None:
    used = _names_used(tree)
    mappers = ("mapper", "batch_mapper")
    taken = {*functions, *(mappers if functions.keys() & mappers else ())}
    missing = [role for role in ROLES if role not in taken]
    for name in (name for name in _function_names(tree) if name not in used and name not in ROLES):
        meant = _role_meant(name, missing) or next((r for r in ("mapper", "reducer") if r in missing), None)
        if meant:
            raise UsageError(f"nothing uses the function {name}; if it is the {meant}, add: {meant} = {name}")


def _function_names(tree: ast.Module) -> list[str]:
    names = []
    for node in tree.body:
        if isinstance(node, ast.FunctionDef):
            names.append(node.name)
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda):
            names += [target.id for target in node.targets if isinstance(target, ast.Name)]
    return names


def _role_meant(name: str, missing: list[str]) -> str | None:
    close = difflib.get_close_matches(name.lower(), ROLES, n=1, cutoff=0.8)
    named = [role for word, role in _USUAL_NAMES.items() if word in name.lower()]
    return next((role for role in close + named if role in missing), None)


def run_script(location: Location) -> tuple[str, dict[str, Any]]:
    """A Python file's source, and its names after running it as an imported module."""
    from importlib.util import decode_source

    source, name = decode_source(location.read()), str(location)
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    namespace: dict[str, Any] = {"__name__": "__mr_script__", "__file__": name}
    path = list(sys.path)
    sys.path.insert(0, location.parent.path)
    try:
        with stand_ins_for(source):
            exec(compile(source, name, "exec", dont_inherit=True), namespace)
    finally:
        sys.path[:] = path
    return source, namespace
