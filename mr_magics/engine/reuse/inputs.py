"""An input as pieces that are mapped apart, each with an identity that changes whenever its records may."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from mr_magics.core import columns
from mr_magics.core.batch import InputPlan, RunAll, Split
from mr_magics.engine.result import Result
from mr_magics.engine.reuse.fingerprint import Fingerprint, digest, fingerprint
from mr_magics.formats.read.files import FilePlan
from mr_magics.formats.read.memory.dataframes import PandasPlan
from mr_magics.formats.read.memory.values import RecordPlan
from mr_magics.storage.location import InputFile, Location
from mr_magics.storage.versions import trusted_from

_WORTH_WAITING = 0.05


@dataclass(frozen=True)
class Pieces:
    """The files of an input, or else all of it as one."""

    plan: InputPlan
    identities: Sequence[str | None]  # `None` for one that must be read each time
    reading: str = ""  # the options
    is_inert: bool = True  # no value in it can reach outside, as a `Path` could

    def size_of(self, piece: int) -> int:
        return self.plan.files[piece].size if isinstance(self.plan, FilePlan) else self.plan.size

    def splits(
        self, pieces: Sequence[int], size: int, run_all: RunAll, folder: Location | None
    ) -> list[Sequence[Split]]:
        """Those of each of these pieces. The others are not opened."""
        if not isinstance(self.plan, FilePlan):
            return [self.plan.splits(size, run_all, folder) for _ in pieces]
        chosen = replace(self.plan, files=[self.plan.files[piece] for piece in pieces])
        return chosen.splits_by_file(size, run_all, folder)


def unknown_pieces(plan: InputPlan) -> Pieces:
    return Pieces(plan, [None] * (len(plan.files) if isinstance(plan, FilePlan) else 1), is_inert=False)


def pieces_of(plan: InputPlan, classes: Fingerprint, if_pure: bool) -> Pieces:
    """`classes` is that of those whose instances it may hold. Call it before any of the input is read."""
    if isinstance(plan, FilePlan):
        reading = fingerprint(plan.options).digest
        return Pieces(plan, _identities(plan.files), reading) if reading else unknown_pieces(plan)
    is_plain = _is_plain(plan)
    is_inert = is_plain or (isinstance(plan, Result) and plan.is_inert and not classes.obstacle)
    methods = "" if is_plain else classes.digest
    if (if_pure and not is_inert) or methods is None or not (content := _content(plan)):
        return unknown_pieces(plan)
    return Pieces(plan, [digest(content, methods)], is_inert=is_inert)


def _identities(files: Sequence[InputFile]) -> list[str | None]:
    moments, now = list(map(trusted_from, files)), time.time()
    soon = max((moment for moment in moments if moment < now + _WORTH_WAITING), default=now)
    time.sleep(max(0.0, soon - now))  # the cell before may just have written them
    return [
        _identity(file) if moment <= max(soon, now) else None
        for file, moment in zip(files, moments, strict=True)
    ]


def _identity(file: InputFile) -> str:
    at, version = file.location, file.version
    assert version
    where = at.protocol, at.server, at.path, at.query, file.name, file.inside
    return digest(where, file.size, version.tag, version.modified, version.changed)


def _is_plain(plan: InputPlan) -> bool:
    if isinstance(plan, Result):
        return not plan.rows.count or (plan.kinds.are_plain and not plan.schema)
    if isinstance(plan, RecordPlan):
        return not any(map(columns.holds_pickles, plan.pairs.dtypes))
    return isinstance(plan, PandasPlan) and all(map(_holds_no_objects, [plan.index, *plan.fields]))


def _holds_no_objects(array: Any) -> bool:
    from pandas.api.types import infer_dtype

    values = getattr(array.dtype, "categories", array)
    if values.dtype.name == "object":  # as text is before pandas 3
        return set(map(type, values.to_numpy())) <= columns.PLAIN.keys()
    return infer_dtype(values) not in ("mixed", "mixed-integer", "unknown-array")


def _content(plan: InputPlan) -> str | None:
    """A Dask DataFrame has none, as computing it may read anything."""
    if isinstance(plan, Result):
        return digest([(span.file.content, *span[1:]) for span in plan.rows.spans], plan.rows.names)
    if isinstance(plan, RecordPlan):
        return fingerprint(columns.to_bytes(plan.pairs, "uncompressed")).digest
    return fingerprint((plan.names, plan.index, plan.fields)).digest if isinstance(plan, PandasPlan) else None
