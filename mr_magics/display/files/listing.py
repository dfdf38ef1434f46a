"""The answers of `%hdfs ls`, `du`, `count` and `df`: DataFrames that show whole names and readable sizes."""

from __future__ import annotations

import weakref
from typing import Any

import pandas as pd

from mr_magics.core.text import and_more, columns, counted, dotted, size
from mr_magics.display import markup as m
from mr_magics.display.view import Bundle, bundle, show_static

MOST_ROWS = 1000
_SIZES = ("size", "used", "available")
_ACCESS = ["permissions", "owner", "group"]


def as_listing(frame: pd.DataFrame, *, show_now: bool) -> None:
    """Makes this one frame display as a listing. If it is shown now, it is not again as the cell's value."""
    reference, is_shown = weakref.ref(frame), show_now

    def display() -> None:
        nonlocal is_shown
        if not is_shown and (found := reference()) is not None:
            show_static(listing(found))
        is_shown = False

    if show_now:
        show_static(listing(frame))
    vars(frame)["_ipython_display_"] = display


def listing(frame: pd.DataFrame) -> Bundle:
    first = frame.head(MOST_ROWS)
    cells = {str(name): [_cell(name, value) for value in column] for name, column in first.items()}
    if {"path", "type", "size"} <= cells.keys():
        are_folders = [kind == "directory" for kind in cells.pop("type")]
        paths, sizes = (zip(cells[name], are_folders, strict=True) for name in ("path", "size"))
        cells["path"] = [path.removesuffix("/") + "/" if is_folder else path for path, is_folder in paths]
        cells["size"] = ["" if is_folder else amount for amount, is_folder in sizes]
    shared_access = ""
    if cells.keys() >= set(_ACCESS):
        access = [" ".join(filter(None, parts)) for parts in zip(*map(cells.pop, _ACCESS), strict=True)]
        if len(set(access)) > len({line[:1] for line in access}):
            cells["access"] = access
        else:  # all files are alike, and all folders, so the names get the room
            shared_access = ", ".join(dict.fromkeys(access))
    cells = {name: texts for name, texts in cells.items() if any(texts)}
    rows = list(zip(*cells.values(), strict=True))
    align = "".join("<" if name in ("path", "filesystem", "access") else ">" for name in cells)
    summary = dotted(
        _total(frame), and_more(len(frame) - len(rows), "more, which the DataFrame has"), shared_access
    )
    if not rows:
        return bundle(summary, m.frame(m.muted(summary)))
    shown = [[_marked(name, text) for name, text in zip(cells, row, strict=True)] for row in rows]
    box = m.div("max-height:380px;overflow:auto", m.table(list(cells), shown, align))
    html = m.frame(box, bool(summary) and m.div(f"border-top:{m.RULE};padding:4px 8px 0", m.muted(summary)))
    return bundle(f"{columns([list(cells), *rows], align)}\n{summary}".rstrip(), html)


def _cell(name: object, value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if pd.api.types.is_integer(value):
        return size(int(value)) if name in _SIZES else f"{value:,}"
    return f"{value:%Y-%m-%d %H:%M}" if isinstance(value, pd.Timestamp) else str(value)


def _marked(column: str, text: str) -> object:
    if column == "path":
        name = text.removesuffix("/").rpartition("/")[2] + "/" * text.endswith("/")
        folder = text.removesuffix(name)  # a long path breaks before the name
        return [folder and m.muted(folder), m.span("display:inline-block;white-space:pre-wrap", name)]
    return m.muted(text) if column in ("modified", "access") else text


def _total(frame: pd.DataFrame) -> str:
    if "path" not in frame:
        return ""
    has_bytes = "size" in frame and len(frame) > 1 and pd.api.types.is_integer_dtype(frame["size"])
    return dotted(counted(len(frame), "path"), has_bytes and size(int(frame["size"].sum())))
