"""Numbers, times and tables as plain text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from mr_magics.core.secrets import safe_end, safe_start


def printable(text: str) -> str:
    """A file name or a record need not be valid Unicode."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def and_more(count: int, noun: str = "more") -> str:
    """What follows the first few of a list, if anything does."""
    return f"and {count:,} {noun}" if count > 0 else ""


def first_few(names: Sequence[str], most: int, separator: str = ", ") -> str:
    shown = separator.join(names[:most])
    return f"{shown} {and_more(len(names) - most)}" if len(names) > most else shown


def size(amount: float) -> str:
    if amount < 1000:
        return f"{amount:.0f} B"
    for unit in ("kB", "MB", "GB", "TB"):
        amount /= 1000
        if amount < 999.5 or unit == "TB":
            break
    return f"{amount:.{int(amount < 99.95)}f} {unit}"


def share(part: int, whole: int) -> str:
    """A percentage that is never rounded to none or to all.

    >>> share(1, 3), share(1, 5000), share(4999, 5000)
    ('33%', 'under 0.1%', 'over 99.9%')
    """
    percent = 100 * part / whole
    if 0 < percent < 0.1 or 99.9 < percent < 100:
        return "under 0.1%" if percent < 1 else "over 99.9%"
    return f"{percent:.{int(not 10 <= percent <= 99)}f}%".replace(".0%", "%")


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{max(0, seconds):.{2 if seconds < 0.995 else 1}f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} min"


def moment(time: float | None) -> str:
    return "" if time is None else f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M:%S}"


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: safe_end(text, most - 1)] + "…"


def ending(text: str, most: int) -> str:
    return text if len(text) <= most else "…" + text[safe_start(text, len(text) - most + 1) :]


def dotted(*facts: object) -> str:
    return " · ".join(str(fact) for fact in facts if fact)


def columns(rows: Iterable[Sequence[object]], align: str) -> str:
    """`align` has a `<` or a `>` for each column."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, align, widths, strict=True)
        ).rstrip()
        for row in cells
    )


def repeated(names: Iterable[Any]) -> Any:
    """The first name that appears a second time, or `None`."""
    seen = set()
    for name in names:
        if name in seen:
            return name
        seen.add(name)
    return None
