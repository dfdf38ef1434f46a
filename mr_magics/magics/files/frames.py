"""The answers of `%hdfs` as DataFrames. With `human`, sizes are text such as `1.4 M`."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from mr_magics.magics.files.layouts import permissions, size_text
from mr_magics.storage.commands.looking import Listing, Space, Usage
from mr_magics.wording import printable

if TYPE_CHECKING:
    import pandas as pd

Column = tuple[Sequence[Any], str]  # the values and their dtype


def of_listings(listings: list[Listing], human: bool, paths_only: bool) -> pd.DataFrame:
    matches = [match for listing in listings for match in listing.items]
    entries, paths = [match.entry for match in matches], _text([match.path for match in matches])
    if paths_only:
        return _frame(path=paths)
    times = [None if at.modified is None else datetime.fromtimestamp(int(at.modified)) for at in entries]
    return _frame(
        path=paths,
        type=_text([entry.kind for entry in entries]),
        size=_sizes([0 if entry.is_folder else entry.size for entry in entries], human),
        modified=(times, "datetime64[s]"),
        permissions=_text(["" if entry.permissions is None else permissions(entry) for entry in entries]),
        owner=_text([entry.owner for entry in entries]),
        group=_text([entry.group for entry in entries]),
    )


def of_sizes(usages: list[Usage], human: bool) -> pd.DataFrame:
    return of_counts(usages, human)[["path", "size"]]


def of_counts(usages: list[Usage], human: bool) -> pd.DataFrame:
    return _frame(
        path=_text([usage.path for usage in usages]),
        directories=([usage.folders for usage in usages], "int64"),
        files=([usage.files for usage in usages], "int64"),
        size=_sizes([usage.size for usage in usages], human),
    )


def of_spaces(spaces: list[Space], human: bool) -> pd.DataFrame:
    return _frame(
        filesystem=_text([space.store for space in spaces]),
        size=_sizes([space.capacity for space in spaces], human),
        used=_sizes([space.used for space in spaces], human),
        available=_sizes([space.available for space in spaces], human),
    )


def _text(values: list[str]) -> Column:
    return [printable(value) for value in values], "str"


def _sizes(sizes: Sequence[int | None], human: bool) -> Column:
    if human:
        return _text(["" if size is None else size_text(size) for size in sizes])
    return sizes, "Int64" if None in sizes else "int64"


def _frame(**columns: Column) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame({name: pd.Series(values, dtype=dtype) for name, (values, dtype) in columns.items()})
