"""The part of each stage's keys that is its code and options, taken in the user's thread as a job starts."""

from __future__ import annotations

import importlib.util
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from xxhash import xxh3_128

from mr_magics.core.processes import WORKER_ENVIRONMENT
from mr_magics.core.settings import Settings
from mr_magics.engine.plan.stages import BuiltStep, Plan, Stage, StepRef
from mr_magics.engine.reuse.fingerprint import Fingerprint, digest, file_state, fingerprint
from mr_magics.engine.shipping.environment import GENERATORS, SETTINGS
from mr_magics.storage.location import Location
from mr_magics.version import __version__

_OUR_LIBRARIES = ("polars", "pyarrow", "numpy", "pandas", "mrjob", "py_mini_racer", "tzdata")
# They differ from kernel to kernel, and hardly bear on pure code. Tab completion moves the recursion limit.
_IMMATERIAL = {
    *("os.environ", "sys.path", "sys.argv", "recursion limit", "socket timeout", "start method", "daemon"),
    *("warnings", "loggers", "logging.disable", "pandas options", *GENERATORS),
}


@dataclass(frozen=True)
class StageKeys:
    """`None` stands for code whose work is not reused."""

    maps: Sequence[str | None]  # for each of the stage's inputs
    fold: str  # what the maps' totals are, which depends on the reducer
    reducer: str | None
    result: str  # what the stage does with the rows that it emits
    fit: str  # what each of those rows is checked for
    obstacle: str  # why its functions are not proved pure


@cache
def our_version() -> str:
    """By its files too, since a checkout changes under one version."""
    files = sorted(file for kind in ("py", "js") for file in Path(__file__).parents[2].rglob(f"*.{kind}"))
    libraries = (spec.origin for spec in map(importlib.util.find_spec, _OUR_LIBRARIES) if spec)
    return digest(__version__, sys.version, [file_state(file) for file in (*map(str, files), *libraries)])


class JobKeys:
    """`code` is the folder that has the job's `files`, and `classes` are those that travel by value."""

    def __init__(self, plan: Plan, settings: Settings, code: Location, classes: Iterable[type]) -> None:
        self._plan, self._if_pure = plan, settings.reuse is not True
        self._code = code
        steps = [built.step for built in plan.built.values() if built.step.worker_init]
        inits = [(step.worker_init, step.conf) for step in steps]  # any step may use what they set
        self._inits = fingerprint(inits, if_pure=self._if_pure)
        limits = settings.compile, settings.worker_memory, settings.max_record_size
        self._common = digest(our_version(), _process_settings(), limits)
        self.outside = "" if self._if_pure else digest(settings.folder, self._files(), _pandas_options())
        """What only impure code can see."""
        self.stages = {stage: self._stage(stage) for stage in plan.stages}
        reads_values = len(plan.stages) > 1 or any(given.plan.classes for given in plan.inputs)
        named = sorted(classes if reads_values else (), key=lambda cls: cls.__qualname__)
        self.classes = fingerprint(named, if_pure=self._if_pure)
        """Any function may call the methods of the values that it is given."""

    def _files(self) -> list[str]:
        steps = self._plan.built.values()
        names = list(dict.fromkeys(name for built in steps for name in built.step.files or ()))
        contents = (_content(self._code / f"file-{number}") for number in range(len(names)))
        return [*names, *contents, *(str(file_state(path)) for built in steps for path in built.runs_files)]

    def _stage(self, stage: Stage) -> StageKeys:
        shuffle: Any = None
        fold, reducer = None, Fingerprint("")
        if stage.shuffle:
            programs = self._plan.programs_of(stage.shuffle)
            grouping: Any = programs.grouping
            fold = grouping.fold if grouping else programs.fold
            shuffle = replace(
                programs,
                mapper=None,
                reducer=None,
                reducers=None,
                grouping=grouping and replace(grouping, fold=None),
            )
            reducer = self._of([stage.shuffle], programs.reducer, programs.reducers)
        maps = [
            self._of(
                [*one.steps, *filter(None, [stage.shuffle])],
                [self._plan.programs_of(ref).mapper for ref in one.steps],
                shuffle,
            )
            for one in stage.inputs
        ]
        rest = stage.limit, stage.parts, stage.positional_keys, stage.joined_on, stage.order
        fit = digest(stage.schema, stage.goes_to_text)
        return StageKeys(
            [one.digest for one in maps],
            digest(type(fold), fold and vars(fold)),
            reducer.digest,
            digest(fit, rest),
            fit,
            next((one.obstacle for one in (*maps, reducer) if one.obstacle), ""),
        )

    def _of(self, refs: Sequence[StepRef], *programs: object) -> Fingerprint:
        steps = list(filter(None, (self._plan.built.get(ref.step.number) for ref in refs)))
        obstacle = _obstacle_in(steps) or self._inits.obstacle
        if obstacle and self._if_pure:
            return Fingerprint(None, obstacle)
        options = [(*vars(ref.step).values(), ref.draws) for ref in refs], [one.step.state for one in steps]
        depth = any(ref.step.skip_bad_records for ref in refs) and sys.getrecursionlimit()
        found = fingerprint((options, depth, programs), if_pure=self._if_pure)
        obstacle, parts = obstacle or found.obstacle, (found.digest, self._inits.digest)
        return Fingerprint(
            digest(self._common, parts, obstacle and self.outside) if all(parts) else None, obstacle
        )


def _obstacle_in(steps: Iterable[BuiltStep]) -> str:
    return "only Python can be proved pure" if any(not built.is_python for built in steps) else ""


def _process_settings() -> object:
    gists = {name: one.gist(one.get()) for name, one in SETTINGS.items() if name not in _IMMATERIAL}
    errors = [rule for rule in warnings.filters if rule[0] == "error"]
    return gists, errors, os.environ.get("TZ"), WORKER_ENVIRONMENT["PYTHONHASHSEED"]


def _pandas_options() -> object:
    options = SETTINGS["pandas options"].get()
    return {name: value for name, value in options.items() if not name.startswith("display.")}


def _content(file: Location) -> str:
    content = xxh3_128()
    with file.open() as stream:
        while block := stream.read(1 << 20):
            content.update(block)
    return content.hexdigest()
