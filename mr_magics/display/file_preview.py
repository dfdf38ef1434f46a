"""The start of a file, fit to show."""

from __future__ import annotations

from mr_magics.formats.compression import Damaged, compression_of
from mr_magics.storage.commands.preview import preview, require_file
from mr_magics.storage.globs import Match
from mr_magics.storage.location import Location
from mr_magics.wording import dotted, size

_BYTES, _ROWS = 8000, 20


def file_preview(match: Match) -> tuple[str, str]:
    """The text, and a remark on how it differs from the file."""
    require_file(match)
    location = match.entry.location
    data, form = location.read_range(0, _BYTES + 1), ""
    if data.startswith(b"PAR1") and (table := _parquet(location)):
        return table
    if compression := compression_of(location.path):
        try:
            with location.open() as stream:
                blocks = compression.expand(iter(lambda: stream.read(_BYTES), b""), _BYTES)
                data, form = b"", f"expanded from {compression.name}"
                while len(data) <= _BYTES and (block := next(blocks, b"")):
                    data += block
        except Damaged as error:
            form = str(error)
    found = preview(data[:_BYTES], cut_short=len(data) > _BYTES)
    part = found.shown < len(data) and f"the first {size(found.shown)}"
    return found.text, dotted(found.is_binary and "binary", form, part, found.remark, not data and "empty")


def _parquet(location: Location) -> tuple[str, str] | None:
    import pyarrow
    import pyarrow.parquet

    try:
        with location.open() as stream:
            file = pyarrow.parquet.ParquetFile(stream)
            rows = next(file.iter_batches(_ROWS), file.schema_arrow.empty_table()).to_pandas()
    except pyarrow.ArrowException:
        return None
    text = rows.to_string(index=False, max_cols=12, max_colwidth=40)
    return text, f"Parquet · {len(rows):,} of {file.metadata.num_rows:,} rows"
