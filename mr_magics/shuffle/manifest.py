"""The list of a shuffle's files, written once and read by every reducer."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from mr_magics.shuffle.blocks import BlockFile, BlockWriter, Extent
from mr_magics.storage.location import Location


def write_manifest(files: Sequence[BlockFile], location: Location) -> BlockFile:
    """The files lie beside it. Only their names are stored, as a location holds credentials."""
    rows = [(file.location.name, *file.footer, file.rows, file.size) for file in files]
    with BlockWriter(location) as blocks:
        if rows:
            blocks.add(pl.DataFrame(rows, orient="row"))
        return blocks.finish()


def read_manifest(manifest: BlockFile) -> list[BlockFile]:
    folder = manifest.location.parent
    return [
        BlockFile(folder / name, Extent(*footer), rows, size)
        for frame in manifest.frames()
        for name, *footer, rows, size in frame.iter_rows()
    ]
