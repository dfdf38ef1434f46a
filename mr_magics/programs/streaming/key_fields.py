"""The `-k2,2nr` options of Hadoop's key-field comparator and partitioner."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import numpy as np

from mr_magics.errors import UsageError
from mr_magics.formats.lines import Offsets
from mr_magics.programs.streaming.spans import Spans

_POSITION = r"([1-9][0-9]{0,8})(?:\.([0-9]{1,9}))?([nr]*)"
_KEY = re.compile(rf"-k{_POSITION}(?:,{_POSITION})?")


@dataclass(frozen=True)
class KeyField:
    """From a byte of one field to a byte of another, counting from 1. A 0 means the last."""

    first: int = 1
    first_byte: int = 1
    last: int = 0
    last_byte: int = 0
    numeric: bool = False
    reverse: bool = False

    def within(self, keys: Spans, separator: bytes) -> tuple[Offsets, Offsets]:
        """Its range in each key. Where the key is too short to have it, both are the key's end."""

        def field_start(number: int) -> Offsets:
            return keys.starts if number == 1 else keys.separator(separator, number - 1) + len(separator)

        starts, ends = np.minimum(field_start(self.first) + self.first_byte - 1, keys.ends), keys.ends
        if self.last_byte:
            ends = np.minimum(field_start(self.last) + self.last_byte, ends)
        elif self.last:
            ends = keys.separator(separator, self.last)
        return starts, np.maximum(starts, ends)


def parse_key_fields(options: str) -> tuple[KeyField, ...]:
    """A lone `-n` or `-r` applies to each field that has neither."""
    fields, flags = [], ""
    for word in re.sub(r"-k\s+", "-k", options).split():
        if re.fullmatch(r"-[nr]+", word):
            flags += word
        elif (found := _KEY.fullmatch(word)) and int(found[2] or 1):
            first, first_byte, last, last_byte = (int(found[group] or 0) for group in (1, 2, 4, 5))
            fields.append((KeyField(first, first_byte or 1, last, last_byte), found[3] + (found[6] or "")))
        else:
            raise UsageError(f"{word!r} is not -n, -r or a key such as -k2,2nr or -k1.3,1.4")
    return tuple(
        replace(field, numeric="n" in (own or flags), reverse="r" in (own or flags))
        for field, own in fields or ([(KeyField(), "")] if flags else [])
    )
