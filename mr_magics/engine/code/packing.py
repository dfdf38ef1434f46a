"""Packs a job's code, with the notebook's variables as they are now, into scratch."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any

from mr_magics.engine.code.built import BuiltStep
from mr_magics.engine.code.captures import Captures, cannot_send, imported
from mr_magics.engine.code.module_sources import is_own_source, own_sources
from mr_magics.engine.code.parcel import LABEL, VARIABLES, Label
from mr_magics.engine.code.pickler import CodePickler, Reduced, ReferringPickler, Unsent, own_modules_by_value
from mr_magics.engine.code.side_files import pack_files
from mr_magics.engine.code.task_code import WorkerInit
from mr_magics.engine.messages import StepSpec
from mr_magics.pickling import register_class
from mr_magics.programs.calls import UserFunction
from mr_magics.programs.program import Programs
from mr_magics.settings import Settings
from mr_magics.storage.location import Location


def capture(steps: Iterable[BuiltStep], classes: Iterable[type] = ()) -> Captures:
    """`classes` are those of the input's values."""
    return Captures([*(root for built in steps for root in built.roots), *classes])


def pack(
    programs: Sequence[Programs],
    steps: Mapping[int, BuiltStep],
    captures: Captures,
    folder: Location,
    settings: Settings,
) -> frozenset[type]:
    """Returns the classes that went by value, of which the job's result may hold instances."""
    instead, pickled = captures.imported_instead(), pickle_programs(programs, steps, captures)
    with own_modules_by_value() as modules, (folder / VARIABLES).open("wb") as stream:
        pickler = _VariablePickler(stream.write, modules, instead)
        _dump(pickler, captures.variables)
        pickler.dump([(register_class(cls), cls, frozenset(vars(cls))) for cls in pickler.classes])
    imports = sorted(filter(is_own_source, captures.imports() | {module for module, _ in instead.values()}))
    files = [file for built in steps.values() for file in built.step.files or ()]
    names, in_place = pack_files(files, folder, settings)
    sources = own_sources(imports) if settings.scheduler is not None else {}
    with (folder / LABEL).open("wb") as stream:
        pickle.dump(
            Label(pickled, list(map(register_class, pickler.classes)), imports, names, in_place, sources),
            stream,
        )
    return frozenset(pickler.classes)


def pickle_programs(
    programs: Sequence[Programs], steps: Mapping[int, BuiltStep], captures: Captures
) -> bytes:
    """Without the user's functions and variables, to which they only refer."""
    inits: dict[int, WorkerInit] = {}  # steps may share one
    for number, built in steps.items():
        if function := built.step.worker_init:
            user, step = (
                UserFunction.checked(function, "worker_init"),
                StepSpec(number, built.step.conf or {}),
            )
            inits.setdefault(
                id(function), WorkerInit(user, step, frozenset(captures.plain_changes(function)))
            )
    buffer = io.BytesIO()
    with own_modules_by_value() as modules:
        _dump(
            ReferringPickler(buffer.write, modules, captures.references()),
            (list(programs), list(inits.values())),
        )
    return buffer.getvalue()


def _dump(pickler: CodePickler, code: object) -> None:
    try:
        pickler.dump(code)
    except OSError:
        raise
    except Exception as error:
        raise cannot_send("something that the job's functions use", error) from None


class _VariablePickler(CodePickler):
    """What the functions reach is known to pickle. A module or a class may hold more, which need not."""

    def __init__(
        self,
        write: Callable[[Any], object],
        modules: list[ModuleType],
        instead: Mapping[int, tuple[str, str]],
    ) -> None:
        super().__init__(write, modules)
        self._instead = instead

    def reducer_override(self, value: Any) -> Reduced:
        home = self._instead.get(id(value))
        return (imported, home) if home else super().reducer_override(value)

    def unpicklable(self, value: object, error: Exception) -> Reduced:
        return Unsent, (str(cannot_send(f"this {type(value).__name__}", error)),)
