"""A job's code, variables and files: packed into scratch by the kernel, and opened by each worker."""

from __future__ import annotations

import io
import os
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any

from mr_magics.core.errors import UsageError
from mr_magics.core.modules import is_own_source, own_sources
from mr_magics.core.pickling import register_class
from mr_magics.core.settings import Settings
from mr_magics.engine.plan.stages import BuiltStep, StepSpec
from mr_magics.engine.shipping.captures import Captures, cannot_send, imported
from mr_magics.engine.shipping.pickler import (
    CodePickler,
    Reduced,
    ReferringPickler,
    Unsent,
    own_modules_by_value,
)
from mr_magics.engine.shipping.task_code import WorkerInit
from mr_magics.engine.shipping.variables import Variables
from mr_magics.programs.calls import UserFunction
from mr_magics.programs.program import Programs
from mr_magics.storage.location import Location
from mr_magics.storage.paths import find_resource

MANIFEST, VARIABLES = "manifest", "variables"


@dataclass(frozen=True)
class BundleManifest:
    """What is in a bundle. The variables and the files lie beside it, the latter as `file-N`."""

    programs: bytes
    classes: Sequence[str]  # the tokens of those that go by value
    imports: Sequence[str]  # the user's modules that functions import as they run
    files: Sequence[Sequence[str]]  # each file's names in the working folder
    files_are_in_place: bool  # the notebook's folder has them all under those names
    modules: Mapping[str, bytes]  # source files by relative path
    preparations: Sequence[Callable[[], object]] = ()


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
    preparations = [built.prepare for built in steps.values() if built.prepare]
    with (folder / MANIFEST).open("wb") as stream:
        pickle.dump(
            BundleManifest(
                pickled,
                list(map(register_class, pickler.classes)),
                imports,
                names,
                in_place,
                sources,
                preparations,
            ),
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


def pack_files(files: Sequence[str], folder: Location, settings: Settings) -> tuple[list[list[str]], bool]:
    """Returns each file's names, and whether the notebook's folder has them all under those."""
    all_names: list[list[str]] = []
    owners: dict[str, Location] = {}
    for number, entry in enumerate(dict.fromkeys(files)):
        is_renamed = "#" in entry and not os.path.exists(entry)
        path, alias = entry.rsplit("#", 1) if is_renamed else (entry, "")
        source = find_resource(path, settings)
        all_names.append([alias] if alias else list(dict.fromkeys(filter(_is_inside, [source.name, path]))))
        for name in all_names[-1]:
            if not _is_inside(name) or owners.setdefault(name, source) != source:
                raise UsageError(
                    f"files: {entry} cannot have the name {name!r}; give another as '{path}#name'"
                )
        source.copy_to(folder / f"file-{number}")
    in_place = all(s.is_local and Path(s.path) == Path(settings.folder, name) for name, s in owners.items())
    return all_names, in_place


class CodeBundle:
    def __init__(self, location: Location, folder: str) -> None:
        self.manifest: BundleManifest = pickle.loads((location / MANIFEST).read())
        self._location, self._folder = location, folder

    def load(self) -> tuple[Variables, list[type]]:
        """A new copy of the variables, and the classes that came with them, which values name by token."""
        for prepare in self.manifest.preparations:
            prepare()
        with (self._location / VARIABLES).open() as stream:
            unpickler = pickle.Unpickler(stream)
            variables, classes = unpickler.load(), unpickler.load()
        for token, cls, attributes in classes:
            register_class(cls, token)
            # Loading resets a class that this worker has met before, but leaves what was added to it.
            for name in vars(cls).keys() - attributes:
                if not name.endswith("_"):  # those are Python's own
                    delattr(cls, name)
        return variables, [cls for _, cls, _ in classes]

    def unpack_files(self) -> str:
        return unpack_files(self.manifest.files, self._location, self._folder)

    @cached_property
    def modules_folder(self) -> str:
        folder = os.path.join(self._folder, "modules")
        for name, source in self.manifest.modules.items():
            os.makedirs(os.path.dirname(path := os.path.join(folder, name)), exist_ok=True)
            with open(path, "wb") as stream:
                stream.write(source)
        return folder


def unpack_files(all_names: Sequence[Sequence[str]], packed: Location, parent: str) -> str:
    """The folder that has them. Any that an earlier task removed are fetched again."""
    folder = os.path.join(parent, "files")
    for number, names in enumerate(all_names):
        for path in (os.path.join(folder, name) for name in names):
            if not os.path.exists(path):
                (packed / f"file-{number}").download(draft := f"{path}.part")
                os.chmod(draft, 0o700)  # it may be a program
                os.replace(draft, path)
    return folder


def _is_inside(name: str) -> bool:
    return "://" not in name and not PurePath(name).anchor and ".." not in PurePath(name).parts
