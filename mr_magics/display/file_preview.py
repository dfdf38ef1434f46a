"""The start of a file, fit to show."""

from __future__ import annotations

from mr_magics.errors import TaskFailed
from mr_magics.formats.source import Source
from mr_magics.limits import Limits
from mr_magics.storage.commands.preview import preview, require_file
from mr_magics.storage.globs import Match
from mr_magics.storage.location import InputFile, Location
from mr_magics.storage.versions import versions_of
from mr_magics.task import Task
from mr_magics.wording import dotted, size

_BYTES, _ROWS = 8000, 20


def file_preview(match: Match) -> tuple[str, str]:
    """The text, and a remark on how it differs from the file."""
    require_file(match)
    location = match.entry.location
    data, form = location.read_range(0, _BYTES + 1), ""
    if data.startswith(b"PAR1") and (table := _parquet(location)):
        return table
    file = InputFile(location, match.entry.size, match.path, versions_of([match.entry])[0])
    try:
        with Source(file, Task(limits=Limits(buffer=8 * _BYTES))) as source:
            if source.is_packed:
                blocks, data, form = source.content(0, file.size, _BYTES), b"", "expanded"
                while len(data) <= _BYTES and (block := next(blocks, b"")):
                    data += block
    except TaskFailed as failed:
        form = failed.failure.reason
    found = preview(data[:_BYTES], cut_short=len(data) > _BYTES)
    part = found.shown < len(data) and f"the first {size(found.shown)}"
    return found.text, dotted(found.is_binary and "binary", form, part, found.remark, not data and "empty")


def _parquet(location: Location) -> tuple[str, str] | None:
    import pyarrow
    import pyarrow.parquet

    try:
        with location.open() as stream:
            file = pyarrow.parquet.ParquetFile(stream, coerce_int96_timestamp_unit="us")
            rows = next(file.iter_batches(_ROWS), file.schema_arrow.empty_table()).to_pandas()
    except pyarrow.ArrowException:
        return None
    text = rows.to_string(index=False, max_cols=12, max_colwidth=40)
    return text, f"Parquet · {len(rows):,} of {file.metadata.num_rows:,} rows"
