"""Where the records of a delimited file start. Only a quote at the start of a field opens one."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from types import ModuleType
from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl

from mr_magics.core.task import Scanner
from mr_magics.formats.read.lines import Lines

Mask = npt.NDArray[np.bool_]
_QUOTED_TEXT = '(?:[^"]|"")*'


def _own_csv() -> ModuleType:
    """A second instance of the `csv` module's core. Its limit on a field's size is not the user's."""
    spec = importlib.util.find_spec("_csv")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(2**31 - 1)
    return module


_csv = _own_csv()
CsvError: type[Exception] = _csv.Error


@dataclass(frozen=True)
class Grammar:
    """Its patterns mean the same to Python and to Polars."""

    delimiter: str
    quoted: bool
    padded: bool = False  # spaces before a field belong to the separator
    one_column: bool = False  # "" is then how a row with an empty value is written
    escape: str | None = None  # before a quote, a delimiter or itself; before all else it is ordinary

    @cached_property
    def _gap(self) -> str:
        return f"\\U{ord(self.delimiter):08x}"

    @cached_property
    def _escaped(self) -> str:
        escape = f"\\U{ord(self.escape or ' '):08x}"
        return f'{escape}[{escape}"{self._gap}]'

    def has_escapes(self, lines: Lines) -> bool:
        return bool(self.escape and self.escape.encode() in lines.data)

    @cached_property
    def empty_row(self) -> re.Pattern[str]:
        nothing = (" *" if self.padded else "") + ('(?:"")?' if self.quoted and not self.one_column else "")
        return re.compile(f"^(?:{nothing}(?:{self._gap}{nothing})*|[ \t]*)$")

    def regular_row(self, width: int) -> str:
        """A record of this many fields, with quotes only around fields, as every parser reads it."""
        gap = self._gap
        field = f'(?:"{_QUOTED_TEXT}"|[^{gap}"]*)' if self.quoted else f"[^{gap}]*"
        return f"^{field}(?:{gap}{field}){{{width - 1}}}{gap}*$"

    @cached_property
    def _ends_in_quotes(self) -> str:
        gap = self._gap
        space, start = (" *", f'[^{gap}" ]') if self.padded else ("", f'[^{gap}"]')
        field = f'{space}(?:"{_QUOTED_TEXT}"(?:[^{gap}"][^{gap}]*)?|{start}[^{gap}]*)?'
        return f'^(?:{field}{gap})*{space}"{_QUOTED_TEXT}$'

    def record_starts(self, lines: Lines, inside: bool, are_rows: bool = False) -> tuple[Mask, bool]:
        """Which lines start a record, and whether the last ends inside quotes, given how the first begins."""
        if (are_rows and not inside) or not self.quoted or b'"' not in lines.data:
            return np.full(lines.count, not inside), inside
        texts = lines.legible
        texts = texts.str.replace_all(self._escaped, "\0") if self.has_escapes(lines) else texts
        opens = texts.str.contains(self._ends_in_quotes)
        if not inside and not opens.any():
            return np.full(lines.count, True), False
        stays = ('"' + texts).str.contains(self._ends_in_quotes)
        states = _states(inside, opens.to_numpy(), stays.to_numpy())
        return ~states[:-1], bool(states[-1])

    def are_rows(self, lines: Lines, width: int, scanner: Scanner | None) -> bool:
        """Whether each line is known to be one regular row that is not empty."""
        if not scanner or self.padded or not self.delimiter.isascii() or not lines.is_utf8:
            return False
        if self.has_escapes(lines):
            return False
        return scanner.are_rows(lines.data, self.delimiter, self.quoted, width)

    def filled(self, records: pl.Series) -> pl.Series:
        return ~records.str.contains(self.empty_row.pattern)

    def parser(self, texts: Iterable[str], strict: bool = True) -> Any:
        if self.escape:  # Python would drop the backslash of C:\new
            escapes = re.compile(f"({self._escaped})|{re.escape(self.escape)}")
            texts = map(partial(escapes.sub, lambda found: found[1] or found[0] * 2), texts)
        return _csv.reader(
            texts,
            escapechar=self.escape,
            delimiter=self.delimiter,
            quoting=_csv.QUOTE_MINIMAL if self.quoted else _csv.QUOTE_NONE,
            skipinitialspace=self.padded,
            strict=strict,
        )


def _states(inside: bool, opens: Mask, stays: Mask) -> Mask:
    """Inside quotes or not, before each line and after the last.

    For each line this does `inside = stays if inside else opens`: where the two agree they settle the
    state, and from there on it flips at each line that only `opens`.
    """
    opens, stays = np.append(inside, opens), np.append(inside, stays)
    settled = np.maximum.accumulate(np.where(opens == stays, np.arange(len(opens)), 0))
    flips = np.logical_xor.accumulate(opens & ~stays)
    states: Mask = opens[settled] ^ flips ^ flips[settled]
    return states
