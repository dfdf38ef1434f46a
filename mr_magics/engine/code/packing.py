"""Packs a job's code, with the notebook's variables as they are now, into scratch."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

from mr_magics.engine.code.module_sources import own_sources
from mr_magics.engine.code.parcel import LABEL, Code, Label
from mr_magics.engine.code.pickler import CodePickler, SplittingPickler, load, own_modules_by_value
from mr_magics.engine.code.side_files import pack_files
from mr_magics.engine.code.variables import Uses
from mr_magics.errors import UsageError
from mr_magics.pickling import register_class
from mr_magics.programs.program import Programs
from mr_magics.settings import Settings
from mr_magics.storage.location import Location

LARGE_VARIABLE = 10**6


def pack(
    programs: Sequence[Programs],
    uses: Uses,
    classes: Iterable[type],
    files: Sequence[str],
    folder: Location,
    settings: Settings,
) -> frozenset[type]:
    """Returns the classes that went by value, of which the job's result may hold instances."""
    with own_modules_by_value() as modules:
        large, found = _pack_variables(uses, modules, folder)
        classes = {*classes, *found, *_pickled(programs, modules, large).classes}
        by_token = {register_class(cls): cls for cls in classes}
        code = Code(programs, by_token, {token: frozenset(vars(cls)) for token, cls in by_token.items()})
        pickled = _pickled(code, modules, large).buffer.getvalue()
    names, in_place = pack_files(files, folder, settings)
    sources = own_sources(uses.imports) if settings.scheduler is not None else {}
    with (folder / LABEL).open("wb") as stream:
        pickle.dump(Label(pickled, names, in_place, sources), stream)
    return frozenset(classes)


def copy_here(programs: Programs, uses: Uses) -> Programs:
    """A copy with its own variables, as a task has, for running in the kernel. Classes stay themselves."""
    with own_modules_by_value() as modules:
        for name, value in uses.variables.values():
            _pickled_variable(name, value, modules)
        classes: list[type] = []

        def set_aside(value: object) -> int | None:
            if not isinstance(value, type):
                return None
            classes.append(value)
            return len(classes) - 1

        pickler = SplittingPickler(modules, set_aside)
        pickler.dump(programs)
    copy: Programs = load(pickler.buffer.getvalue(), classes.__getitem__)
    return copy


def _cannot_send(what: str, error: Exception) -> UsageError:
    return UsageError(
        f"{what} cannot be sent to the workers ({error}); create it inside the function, or in mapper_init"
    )


def _pickled_variable(name: str, value: Any, modules: list[ModuleType]) -> CodePickler:
    pickler = CodePickler(modules)
    try:
        pickler.dump(value)
    except Exception as error:
        raise _cannot_send(f"the variable {name!r}", error) from None
    return pickler


def _pickled(code: object, modules: list[ModuleType], large: dict[int, int]) -> CodePickler:
    pickler = SplittingPickler(modules, lambda value: large.get(id(value)))
    try:
        pickler.dump(code)
    except Exception as error:
        raise _cannot_send("something that the job's functions use", error) from None
    return pickler


def _pack_variables(
    uses: Uses, modules: list[ModuleType], folder: Location
) -> tuple[dict[int, int], set[type]]:
    """Writes each large variable that no function changes. Returns their numbers by identity."""
    large: dict[int, int] = {}
    classes: set[type] = set()
    for identity, (name, value) in uses.variables.items():
        pickler = _pickled_variable(name, value, modules)
        classes |= pickler.classes
        if pickler.buffer.tell() > LARGE_VARIABLE and name not in uses.changes:
            large[identity] = len(large)
            with (folder / f"variable-{large[identity]}").open("wb") as stream:
                stream.write(pickler.buffer.getbuffer())
    return large, classes
