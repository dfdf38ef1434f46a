"""A column on an axis: a scale of numbers or times, or labels that can be told apart."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from mr_magics.core.text import printable

_ISO = r"\d{4}-\d\d(?:-\d\d(?:[T ]\d\d(?::\d\d(?::\d\d(?:\.\d+)?)?)?(?:Z|[+-]\d\d:?\d\d)?)?)?"
_OFFSET = r"(?<=:\d\d|[T ]\d\d|\d{3}|\.\d\d|\d\.\d)(Z|[+-]\d\d:?\d\d)$"
_PACKED_DATES = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H"}
_WORD = re.compile(r"[^\W_]{1,16}[\W_]{0,3}|[\W_]{1,4}")


@dataclass(frozen=True)
class Scale:
    """Where each row stands. A time is in milliseconds since 1970, as a wall clock shows it."""

    places: np.ndarray[Any, Any]
    is_time: bool = False
    time_format: str = ""  # where the times are no finer than days, or were packed into numbers
    remark: str = ""

    def of(self, rows: Any) -> Scale:
        return replace(self, places=self.places[rows])


def is_numeric(column: pd.Series[Any]) -> bool:
    if column.dtype == object:
        return all(isinstance(value, Real | Decimal) for value in column.dropna())
    return pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_complex_dtype(column)


def is_beyond_floats(numbers: pd.Series[Any]) -> bool:
    return numbers.dtype == object and any(isinstance(n, int) and n.bit_length() > 1023 for n in numbers)


def scale_of(column: pd.Series[Any]) -> Scale | None:
    """Text is a label unless it is a date, so that 404 and 007 stay as they are. A null has no place."""
    known = column.dropna()
    if known.empty or pd.api.types.infer_dtype(known) == "boolean":
        return None
    if scale := _time_scale(known):
        places = np.full(len(column), np.nan)
        places[column.notna().to_numpy()] = scale.places
        return replace(scale, places=places)
    if not is_numeric(known) or is_beyond_floats(known):
        return None
    places = column.to_numpy(dtype=float, na_value=np.nan)
    is_rounded = pd.api.types.infer_dtype(known) == "integer" and np.nanmax(np.abs(places)) >= 2**53
    return None if is_rounded else Scale(places)


def _time_scale(column: pd.Series[Any]) -> Scale | None:
    first, time_format, remark = str(column.iloc[0]), "", ""
    if pd.api.types.is_datetime64_dtype(column):
        times = column
    elif re.fullmatch(_ISO, first):
        texts = column.astype(str)
        if not texts.str.fullmatch(_ISO).all():
            return None
        if texts.str.extract(_OFFSET)[0].nunique(dropna=False) > 1:
            remark = "UTC"
        else:
            texts = texts.str.replace(re.compile(_OFFSET), "", regex=True)
        times = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True).dt.tz_localize(None)
    elif re.fullmatch(r"(19|20)\d+", first) and (time_format := _PACKED_DATES.get(len(first), "")):
        texts = column.astype(str)
        if not texts.str.fullmatch(rf"(?:19|20)\d{{{len(first) - 2}}}").all():
            return None
        times = pd.to_datetime(texts, format=time_format, errors="coerce")
    else:
        return None
    if times.isna().any():
        return None
    if not time_format and (times == times.dt.normalize()).all():
        time_format = "%Y-%m" if len(first) == 7 else "%Y-%m-%d"
    return Scale(times.to_numpy("datetime64[us]").astype("int64") / 1000, True, time_format, remark)


def time_text(milliseconds: float, time_format: str = "") -> str:
    time = pd.Timestamp(np.datetime64(round(milliseconds * 1000), "us"))
    return time.strftime(time_format) if time_format else str(time).removesuffix(":00")


def labels_of(column: pd.Series[Any]) -> list[str]:
    """Nothing is invisible, and `404` differs from `"404"`."""
    values = column.tolist()
    stamps = [
        value
        for value in values
        if hasattr(value, "tzinfo") and hasattr(value, "date") and not pd.isna(value)
    ]
    are_days = all(not (one.hour or one.minute or one.second or one.microsecond) for one in stamps)
    days = set(map(id, stamps)) if are_days else set()
    texts = [str(value.date()) if id(value) in days else _visible(value) for value in values]
    others = {text for text, value in zip(texts, values, strict=True) if not isinstance(value, str)}
    return [
        f'"{text}"' if isinstance(value, str) and text in others else text
        for text, value in zip(texts, values, strict=True)
    ]


def _visible(value: object) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "(null)"
    text = printable(str(value))
    if not text.isprintable():
        joins = any(
            letter.isprintable() and not letter.isascii() for letter in text
        )  # as in Persian, or emoji
        kept = "\u200c\u200d" if joins else ""
        text = "".join(
            c if c.isprintable() or c in kept else c.encode("unicode_escape").decode() for c in text
        )
    marked = re.sub(r"^ +| +$| {2,}", lambda spaces: "␣" * len(spaces[0]), text)
    return marked if marked.strip("␣") else f'"{marked}"'


def width_of(text: str) -> int:
    """In Latin letters."""
    return len(text) + (0 if text.isascii() else sum(unicodedata.east_asian_width(c) in "WF" for c in text))


def abridged(labels: Sequence[str], width: int) -> list[str]:
    """A label that is too wide keeps the words at which it parts from the others, and those around them.

    >>> abridged([f"https://example.org/shop/item/{number}?from=mail" for number in (17, 4)], 20)
    ['…item/17?from=mail', '…item/4?from=mail']
    """
    if all(width_of(label) <= width for label in labels):
        return list(labels)
    words = {label: _WORD.findall(label) for label in labels}
    in_order = sorted(words, key=words.__getitem__)
    shared = [_shared_start(words[one], words[other]) for one, other in pairwise(in_order)]
    before, after = _forks(shared), _forks(shared[::-1])[::-1]
    short, taken = {}, Counter[str]()
    for label, *forks in zip(in_order, before, after, strict=True):
        text = (
            label if width_of(label) <= width else _around(words[label], {*forks[0], *forks[1]} or {0}, width)
        )
        taken[text] += 1
        short[label] = text if taken[text] == 1 else f"{text} ({taken[text]})"
    return [short[label] for label in labels]


def _shared_start(one: list[str], other: list[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((place for place, (a, b) in pairs if a != b), min(len(one), len(other)))


def _forks(shared: list[int]) -> list[list[int]]:
    """For each of some sorted labels, the words at which earlier ones part from it."""
    forks: list[list[int]] = [[]]
    for length in shared:
        forks.append([*(fork for fork in forks[-1] if fork < length), length])
    return forks


def _around(words: list[str], forks: set[int], width: int) -> str:
    def text(kept: set[int]) -> str:
        pieces = [("…" if place and place - 1 not in kept else "") + words[place] for place in sorted(kept)]
        return "".join(pieces).rstrip(" ") + ("" if len(words) - 1 in kept else "…")

    kept: set[int] = set()
    edges = [(min(fork, len(words) - 1), step) for fork in sorted(forks, reverse=True) for step in (1, -1)]
    while edges:
        place, step = edges.pop(0)
        if 0 <= place < len(words) and (not kept or width_of(text(kept | {place})) <= width):
            kept.add(place)
            edges.append((place + step, step))
    return text(kept)
