"""`%hdfs browse`: folders page by page, with breadcrumbs, a filter, a preview and the store's capacity."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from mr_magics.core import settings
from mr_magics.core.errors import TaskFailed
from mr_magics.core.limits import Limits
from mr_magics.core.task import TaskContext
from mr_magics.core.text import and_more, columns, counted, dotted, moment, shortened, size
from mr_magics.display import markup as m
from mr_magics.display.view import View
from mr_magics.formats.read.source import Source
from mr_magics.storage.backends import store_of
from mr_magics.storage.commands.cat import preview, require_file
from mr_magics.storage.commands.ls import Space, space
from mr_magics.storage.commands.shell import Shell, path_error
from mr_magics.storage.globs import Match
from mr_magics.storage.location import InputFile, Location
from mr_magics.storage.store import Entry
from mr_magics.storage.tree import stat
from mr_magics.storage.versions import versions_of

_PAGE, _MOST_AS_TEXT = 15, 100
_TITLES = ("Name", "Size", "Modified")
_PREVIEW_BYTES, _PREVIEW_ROWS, _PREVIEW_COLUMNS = 8000, 20, 50


class Browser(View):
    _file: Entry | None
    _filter: str
    _page: int
    _listed: list[int]  # the places of the entries that pass the filter

    def __init__(self, path: str) -> None:
        current = settings.current()
        shell = Shell(current)
        if not (entry := stat(shell.locate(path, current))):
            raise path_error(FileNotFoundError, path)
        top = shell.locate(".", current)
        is_inside = top.holds(entry.location)
        self._top = top if is_inside else entry.location.root
        self._top_name = str(self._top) if not is_inside else "/" if current.default_fs else top.name or "/"
        self._visit = 0  # tells a late second click from one on the new listing
        self._enter(entry.location if entry.is_folder else entry.location.parent)
        if not entry.is_folder:
            self._look_at(entry)

    def text(self) -> str:
        path = self._path()
        if self._file:
            return f"{path} · {self._about_file()}\n{self._preview}"
        rows = [(entry.listed_name, *_facts(entry)) for entry in self._entries[:_MOST_AS_TEXT]]
        more = and_more(len(self._entries) - len(rows), "more; %hdfs ls lists all")
        lines = [path, columns([_TITLES, *rows], "<>>"), more]
        return "\n".join(line for line in [*lines, dotted(self._contents, self._capacity())] if line)

    def html(self) -> m.Html:
        if self._file:
            top = m.heading([self._crumbs(), m.strong(self._file.name)], [m.muted(self._about_file())])
            return m.joined([top, m.code(self._preview, wraps=not self._remark.startswith("Parquet"))])
        key = self._path()  # another folder gets an empty field
        search = m.tag("input", placeholder="Filter", value=self._filter, data_action="filter", data_key=key)
        places = self._listed[self._page * _PAGE : (self._page + 1) * _PAGE]
        nothing = m.muted("No name matches." if self._entries else "This folder is empty.")
        return m.joined(
            [
                m.heading(self._crumbs(), [search, m.button("Refresh", "refresh")]),
                m.table(_TITLES, map(self._row, places), "<>>") if places else nothing,
                m.pager(self._page, _PAGE, len(self._listed)),
                self._footer(),
            ]
        )

    def act(self, action: str, argument: str) -> None:
        if action == "page":
            self._list(self._filter, int(argument))
        elif action == "filter":
            self._list(argument, 0)
        elif action == "refresh":
            kept = self._filter, self._page
            self._enter(self._folder)
            self._list(*kept)
        elif action == "up":
            folder = self._trail()[: int(argument) + 1][-1][1]
            self._file = None
            if folder != self._folder:
                self._enter(folder)
        elif action == "open" and argument.startswith(f"{self._visit}:"):
            entry = self._entries[int(argument.partition(":")[2])]
            if entry.is_folder:
                self._enter(entry.location)
            else:
                self._look_at(entry)

    def _enter(self, folder: Location) -> None:
        self._entries = sorted(store_of(folder).children(folder), key=lambda entry: not entry.is_folder)
        self._folder, self._file, self._visit = folder, None, self._visit + 1
        self._list("", 0)
        sizes = [entry.size for entry in self._entries if not entry.is_folder]
        folders = len(self._entries) - len(sizes)
        self._contents = dotted(
            folders and counted(folders, "folder"), counted(len(sizes), "file"), size(sum(sizes))
        )
        self._space: Space | None = None
        if folder.protocol in ("file", "webhdfs"):  # the others would have to list all that they hold
            with suppress(OSError):
                self._space = space(folder)

    def _list(self, wanted: str, page: int) -> None:
        self._filter, wanted = wanted, wanted.casefold()
        self._listed = [place for place, entry in enumerate(self._entries) if wanted in entry.name.casefold()]
        self._page = max(0, min(page, (len(self._listed) - 1) // _PAGE))

    def _look_at(self, entry: Entry) -> None:
        self._preview, self._remark = _preview(Match(entry.name, entry))
        self._file = entry

    def _trail(self) -> list[tuple[str, Location]]:
        trail = [(self._top_name, self._top)]
        for name in filter(None, self._folder.path[len(self._top.path) :].split("/")):
            trail.append((name, trail[-1][1] / name))
        return trail

    def _crumbs(self) -> list[object]:
        names = [name for name, _ in self._trail()]
        links: list[object] = [
            [m.link(name, "up", depth), m.muted(" › ")] for depth, name in enumerate(names)
        ]
        return links if self._file else [*links[:-1], m.strong(names[-1])]

    def _path(self) -> str:
        names = [name.rstrip("/") for name, _ in self._trail()]
        return "/".join([*names, self._file.name if self._file else ""])

    def _about_file(self) -> str:
        return dotted(*_facts(self._file), self._remark) if self._file else ""

    def _row(self, place: int) -> list[object]:
        entry = self._entries[place]
        name = m.strong(entry.listed_name) if entry.is_folder else entry.listed_name
        amount, modified = _facts(entry)
        return [m.link(name, "open", f"{self._visit}:{place}"), amount, m.muted(modified)]

    def _capacity(self) -> str:
        if not self._space or not self._space.capacity:
            return ""
        return f"{size(self._space.available or 0)} free of {size(self._space.capacity)}"

    def _footer(self) -> m.Html:
        found = self._space
        gauge = found and found.capacity and m.bar(1 - (found.available or 0) / found.capacity, width="90px")
        style = f"border-top:{m.RULE};margin-top:8px;padding-top:6px"
        return m.row(
            m.div("flex:1", m.muted(self._contents)), m.muted(self._capacity()), gauge or None, style=style
        )


def _facts(entry: Entry) -> tuple[str, str]:
    return "" if entry.is_folder else size(entry.size), moment(entry.modified)


def _preview(match: Match) -> tuple[str, str]:
    """The text, and a remark on how it differs from the file."""
    require_file(match)
    location = match.entry.location
    data, form = location.read_range(0, _PREVIEW_BYTES + 1), ""
    if data.startswith(b"PAR1") and (table := _parquet(location)):
        return table
    file = InputFile(location, match.entry.size, match.path, versions_of([match.entry])[0])
    try:
        with Source(file, TaskContext(limits=Limits(buffer=8 * _PREVIEW_BYTES))) as source:
            if source.is_packed:
                blocks, data, form = source.content(0, file.size, _PREVIEW_BYTES), b"", "expanded"
                while len(data) <= _PREVIEW_BYTES and (block := next(blocks, b"")):
                    data += block
    except TaskFailed as failed:
        form = failed.failure.reason
    found = preview(data[:_PREVIEW_BYTES], cut_short=len(data) > _PREVIEW_BYTES)
    part = found.shown < len(data) and f"the first {size(found.shown)}"
    return found.text, dotted(found.is_binary and "binary", form, part, found.remark, not data and "empty")


def _parquet(location: Location) -> tuple[str, str] | None:
    """Not through pandas, which would hide an index, and round integers that have a null among them."""
    import pyarrow
    import pyarrow.parquet

    try:
        with location.open() as stream:
            file = pyarrow.parquet.ParquetFile(stream, coerce_int96_timestamp_unit="us")
            rows = next(file.iter_batches(_PREVIEW_ROWS), file.schema_arrow.empty_table())
    except pyarrow.ArrowException:
        return None
    names = rows.schema.names[:_PREVIEW_COLUMNS]
    cells = [[name, *map(_cell, rows.column(place))] for place, name in enumerate(names)]
    some_columns = len(names) < rows.num_columns and f"{len(names)} of {rows.num_columns:,} columns"
    remark = dotted("Parquet", f"{rows.num_rows:,} of {file.metadata.num_rows:,} rows", some_columns)
    return columns(zip(*cells, strict=True), ">" * len(names)), remark


def _cell(scalar: Any) -> str:
    try:
        value = scalar.as_py()
    except (OverflowError, ValueError):  # a date beyond Python's
        value = scalar.cast("string").as_py()
    return "null" if value is None else shortened(str(value).replace("\n", "\\n"), 60)
