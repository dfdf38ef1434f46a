"""A schema: `name[:type], ...`, with Pig's or Python's type names."""

from __future__ import annotations

import re
from dataclasses import dataclass

from mr_magics.errors import UsageError
from mr_magics.formats.fieldtypes import TYPES, FieldType
from mr_magics.formats.options import choice, repeated

_FIELD = re.compile(r"\s*([^\s:()]+)\s*(?::\s*(\S+)\s*)?")


@dataclass(frozen=True)
class Schema:
    names: tuple[str, ...]
    types: tuple[FieldType | None, ...]

    def __str__(self) -> str:
        fields = zip(self.names, self.types, strict=True)
        return ", ".join(f"{name}:{kind.name}" if kind else name for name, kind in fields)


PAIR = Schema(("key", "value"), (None, None))


def parse_schema(text: str) -> Schema:
    if not isinstance(text, str):
        raise UsageError(f"schema: give text such as 'word, count:long', not {text!r}")
    names, types = [], []
    for field in re.sub(r"^\((.*)\)$", r"\1", text.strip(), flags=re.S).split(","):
        if not (found := _FIELD.fullmatch(field)):
            raise UsageError(
                f"schema: {field.strip()!r} is not a name or name:type; write it as 'word, count:long'"
            )
        names.append(found[1])
        types.append(TYPES[choice("schema type", found[2] or "object", TYPES)])
    if (twice := repeated(names)) is not None:
        raise UsageError(f"schema: the name {twice!r} appears twice")
    return Schema(tuple(names), tuple(types))
