"""A Java job's output folder: as a result, or cleared away after a failure."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from mr_magics.core import columns
from mr_magics.core.batch import Batch
from mr_magics.core.errors import Failure, TaskFailed, UsageError
from mr_magics.core.settings import Settings
from mr_magics.core.task import TaskContext
from mr_magics.engine.result import PartSpec, Result, Rows
from mr_magics.engine.scratch import ScratchFolder
from mr_magics.formats.read.options import ReadOptions
from mr_magics.formats.read.sequencefile import MAGICS
from mr_magics.formats.read.splits import FileSplit
from mr_magics.formats.read.text import RawLineBatch
from mr_magics.formats.schema.fields import Schema
from mr_magics.languages.streaming.records import LineFormat, readable
from mr_magics.storage.location import InputFile, Location

_NOT_LINES = (".lzo", ".avro", ".orc", ".parquet")


class _Unreadable(Result):
    """The job has succeeded, so only asking for its rows fails."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise UsageError(self.notes[0])

    to_pandas = to_dask = splits = _refuse


def output_files(folder: Path | None) -> list[Path]:
    """In name order, without markers, checksums and the index of a MapFile."""
    found = sorted(folder.rglob("*")) if folder else []
    data = (path for path in found if path.name != "index" and not path.name.startswith(("_", ".")))
    return list(filter(Path.is_file, data))


def as_result(
    files: list[Path], separator: str, schema: Schema | None, settings: Settings, task: TaskContext
) -> Result:
    """Lines are cut at their first separator, and SequenceFiles keep their types."""
    folder = ScratchFolder(settings, "java-result")
    lines, names = LineFormat(separator.encode() or b"\t"), len(schema.names) if schema else 2
    try:
        with PartSpec(folder.location, schema).output("0", task) as output:
            for batch in (batch for file in files for batch in _batches(file, task) if len(batch)):
                if isinstance(batch, RawLineBatch):
                    output.add(readable(lines.pairs(batch.terminated()), names))
                else:
                    output.add(columns.pair_frame(batch.key_column(), batch.value_column()))
            part = output.finish()
    except TaskFailed as failed:
        if failed.failure.role != "reader":
            raise
        note = f"The output cannot become a DataFrame. {failed.failure.file}: {failed.failure.reason}"
        return _Unreadable(Rows(), folder, schema, frozenset(), notes=(note,))
    return Result(Rows.of([part.file]), folder, schema, frozenset(), part.kinds)


def _batches(path: Path, task: TaskContext) -> Iterator[Batch]:
    if path.suffix in _NOT_LINES:
        raise task.fail(Failure("It is neither lines of text nor a SequenceFile.", "reader", file=path.name))
    file = InputFile(Location(path.as_posix()), path.stat().st_size, path.name)
    is_text = not file.location.read_range(0, len(MAGICS[0])).startswith(MAGICS)
    return FileSplit(file, ReadOptions(raw=is_text, keep_bom=True), 0, file.size).read(task)


def clear_unfinished(folder: Path) -> None:
    """Hadoop leaves the folder behind, and would then refuse to run the job again."""
    shutil.rmtree(folder / "_temporary", ignore_errors=True)
    with contextlib.suppress(OSError):
        folder.rmdir()
