"""One step, as the user wrote it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any

from mr_magics.core.errors import UsageError, about
from mr_magics.core.limits import Limits
from mr_magics.core.settings import parse_count
from mr_magics.formats.schema.fields import Schema, parse_schema
from mr_magics.programs.calls import Function, may_yield_rows

ARGS = "mr.args"
HOOKS = ("mapper_init", "mapper_final", "reducer_init", "reducer_final", "worker_init")
ROLES = ("mapper", "batch_mapper", "combiner", "reducer", *HOOKS)
BATCH_SIZE = 1000
STATES = ("split",)


@dataclass(frozen=True)
class Step:
    """A mapper and a reducer, with their options.

    script            a .py or .js file, or an MRJob class, in place of the functions
    schema            names and types for the result's columns, such as "word, count:long"
    mapper            (key, value[, context]) yields pairs or dicts; without one, records pass through
    batch_mapper      (keys, values[, context]) in place of a mapper, gets up to `batch_size` records
    combiner          (key, values[, context]) shrinks a map's output, and keeps the key
    reducer           (key, values[, context]) yields pairs; without one, the step is map only
    mapper_init, mapper_final, reducer_init, reducer_final
                      hooks that take nothing or a context, and may yield
    worker_init       runs once in each worker; the globals that it sets serve all of that worker's tasks
    state             "split" gives each split a fresh copy of the variables that the functions change
    reducers          how many reduce tasks, and so output parts
    sort_values       True, or a key function, to give the reducer its values in order
    skip_bad_records  how many records may fail before the job does
    files             files to put in each task's working folder; "path#name" renames one
    conf              settings that functions read from `context.conf`
    args              an MRJob class's own options, as a command line or a list
    """

    script: Any = None
    schema: str | None = None
    _: KW_ONLY
    mapper: Function | None = None
    batch_mapper: Function | None = None
    combiner: Function | None = None
    reducer: Function | None = None
    mapper_init: Function | None = None
    mapper_final: Function | None = None
    reducer_init: Function | None = None
    reducer_final: Function | None = None
    worker_init: Function | None = None
    batch_size: int | None = None
    state: str | None = None
    reducers: int | None = None
    sort_values: bool | Function | None = None
    skip_bad_records: int | None = None
    files: Sequence[str] | None = None
    conf: Mapping[str, Any] | None = None
    args: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        if callable(self.script) and not isinstance(self.script, type):
            raise UsageError("pass functions by name, as in map_reduce(mapper=..., reducer=...)")
        if self.script is not None and self.functions:
            raise UsageError(f"give a script or a {next(iter(self.functions))}, not both")
        if self.mapper is not None and self.batch_mapper is not None:
            raise UsageError("give a mapper or a batch_mapper, not both")
        if not isinstance(self.sort_values, bool | None) and not callable(self.sort_values):
            raise UsageError(f"sort_values is True or a key function, not {self.sort_values!r}")
        if not isinstance(self.conf, Mapping | None):
            raise UsageError(f"conf is a dict of names to values, not {self.conf!r}")
        if self.state not in (None, *STATES):
            raise UsageError(f'state is "split", or is left out to keep state in order; not {self.state!r}')
        self.parsed_schema()
        Limits().under(self.conf or {})
        for name, value in self._parsed_options().items():
            object.__setattr__(self, name, value)

    def _parsed_options(self) -> dict[str, object]:
        files = [self.files] if isinstance(self.files, str | os.PathLike) else self.files or ()
        return {
            "reducers": _count("reducers", self.reducers),
            "batch_size": _count("batch_size", self.batch_size, least=1),
            "skip_bad_records": _count("skip_bad_records", self.skip_bad_records),
            "files": tuple(map(os.fspath, files)),
            "conf": dict(self.conf or {}) | ({} if self.args is None else {ARGS: self.args}),
        }

    @property
    def functions(self) -> dict[str, Function]:
        """By role. A `batch_mapper` is the mapper."""
        given = (name for name in ROLES if getattr(self, name) is not None)
        return {name.removeprefix("batch_"): getattr(self, name) for name in given}

    def gives_pairs(self, is_given_pairs: bool) -> bool:
        """Whether it is certain that its functions emit no rows."""
        phase = "reducer" if self.reducer or self.reducer_init or self.reducer_final else "mapper"
        emitters = [function for role, function in self.functions.items() if role.startswith(phase)]
        return not any(map(may_yield_rows, emitters)) if emitters else is_given_pairs

    def parsed_schema(self) -> Schema | None:
        return None if self.schema is None else parse_schema(self.schema)

    def with_options_of(self, other: Step) -> Step:
        """This step's code, with the options that the other one sets."""
        names = [field.name for field in fields(self) if field.name not in ("script", *ROLES)]
        options = {name: getattr(other, name) for name in names if getattr(other, name) is not None}
        options["files"] = (*(self.files or ()), *(other.files or ()))
        options["conf"] = {**(self.conf or {}), **(other.conf or {})}
        return replace(self, **options)


def _count(name: str, value: object, least: int = 0) -> int | None:
    with about(name):
        return None if value is None else parse_count(value, least)
