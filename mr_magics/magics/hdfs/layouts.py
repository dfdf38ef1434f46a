"""How Hadoop lays out listings, sizes and times."""

from __future__ import annotations

import re
import stat
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from decimal import ROUND_HALF_UP, Decimal

from mr_magics.storage.commands.ls import Listing, Space, Usage
from mr_magics.storage.store import Entry

_UNLIMITED = 2**63 - 1  # what Hadoop reports for an object store
_LOCAL_BLOCK, _REMOTE_BLOCK = 32 * 2**20, 128 * 2**20


def size_text(size: int, human: bool = True) -> str:
    """Such as `1.4 M`, in powers of 1024."""
    if not human or size < 1024:
        return str(size)
    power = (size.bit_length() - 1) // 10
    if size % 1024**power == 0:
        return f"{size // 1024**power} {' KMGTPE'[power]}"
    number = (Decimal(size) / 1024**power).quantize(Decimal("0.1"), ROUND_HALF_UP)
    return f"1.0 {' KMGTPE'[power + 1]}" if number == 1024 else f"{number} {' KMGTPE'[power]}"


def _mode(entry: Entry) -> int:
    """Hadoop shows an object as open to all."""
    return (0o777 if entry.is_folder else 0o666) if entry.permissions is None else entry.permissions & 0o1777


def permissions(entry: Entry) -> str:
    return stat.filemode((stat.S_IFDIR if entry.is_folder else stat.S_IFREG) | _mode(entry))


def ls_lines(listings: list[Listing], *, human: bool, counted: bool) -> Iterator[str]:
    """Columns only ever widen, from one listing to the next."""
    size_width, owner_width, group_width = 10, 0, 0
    for listing in listings:
        if counted and listing.of_folder and listing.items:
            yield f"Found {len(listing.items)} items"
        for match in listing.items:
            size_width = max(size_width, len(str(match.entry.size)))
            owner_width = max(owner_width, len(match.entry.owner))
            group_width = max(group_width, len(match.entry.group))
        for match in listing.items:
            entry = match.entry
            yield (
                f"{permissions(entry)} {'-' if entry.is_folder else entry.replication:>3} "
                f"{entry.owner.ljust(owner_width)} {entry.group.ljust(group_width)} "
                f"{size_text(entry.size, human):>{size_width}} "
                f"{datetime.fromtimestamp(entry.modified or 0):%Y-%m-%d %H:%M} {match.path}"
            )


def du_lines(usages: list[Usage], *, human: bool, header: bool) -> Iterator[str]:
    rows = [[size_text(at.size, human), size_text(at.size_with_replicas, human), at.path] for at in usages]
    titles = ["SIZE", "DISK_SPACE_CONSUMED_WITH_ALL_REPLICAS", "FULL_PATH_NAME"]
    return _table([titles, *rows] if header and rows else rows, "<<<")


def count_lines(usages: list[Usage], *, human: bool, header: bool, quotas: bool) -> Iterator[str]:
    rows = [[*(size_text(n, human) for n in (at.folders, at.files, at.size)), at.path] for at in usages]
    lines = [["none", "inf", "none", "inf", *row] for row in rows]
    titles = ["QUOTA", "REM_QUOTA", "SPACE_QUOTA", "REM_SPACE_QUOTA"]
    titles += ["DIR_COUNT", "FILE_COUNT", "CONTENT_SIZE", "PATHNAME"]
    for line in [titles, *lines] if header else lines:
        quota = "{:>12} {:>15} {:>15} {:>15} ".format(*line[:4]) if quotas else ""
        yield quota + "{:>12} {:>12} {:>18} {}".format(*line[4:])


def df_lines(spaces: list[Space], *, human: bool) -> Iterator[str]:
    rows = [["Filesystem", "Size", "Used", "Available", "Use%"]]
    for space in spaces:
        capacity = space.capacity or _UNLIMITED
        sizes = (capacity, space.used, _UNLIMITED if space.available is None else space.available)
        rows.append([space.store, *(size_text(n, human) for n in sizes), f"{space.used / capacity:.0%}"])
    return _table(rows if spaces else [], "<>>>>")


def _table(rows: Sequence[Sequence[str]], alignments: str) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [f"{cell:{side}{width}}" for cell, side, width in zip(row, alignments, widths, strict=True)]
        yield "  ".join(cells if alignments[-1] == ">" else [*cells[:-1], row[-1]])


def stat_line(layout: str, entry: Entry) -> str:
    modified = entry.modified or 0
    fields = {
        "a": f"{_mode(entry):o}",
        "A": permissions(entry)[1:],
        "b": entry.size,
        "F": {"file": "regular file"}.get(entry.kind, entry.kind),
        "g": entry.group,
        "n": entry.name,
        "o": _LOCAL_BLOCK if entry.location.is_local else _REMOTE_BLOCK,
        "r": entry.replication,
        "u": entry.owner,
        "y": f"{datetime.fromtimestamp(modified, UTC):%Y-%m-%d %H:%M:%S}",
        "Y": int(modified * 1000),
    }
    return re.sub("%(.)", lambda found: str(fields.get(found[1], found[1])), layout)
