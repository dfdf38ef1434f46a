"""What a function's code does and names, without where it stands in its cell."""

from __future__ import annotations

import dis
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from types import CodeType
from typing import NamedTuple

from mr_magics.compiler.native.lowering.source import nested_code

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_CELL_LOADS = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")


class Mention(NamedTuple):
    """A name from outside the function, with the attributes that follow it, as in `os.path.basename`."""

    names: tuple[str, ...]
    is_cell: bool
    is_searched: bool  # it stands on the right of `in`


@dataclass(frozen=True)
class CodeOutline:
    """Of a function, with those within it."""

    text: str  # equal for code that does the same
    mentions: tuple[Mention, ...]
    attributes: frozenset[str]
    imports: tuple[tuple[str, str | None], ...]  # each module, with the member that is taken from it
    words: frozenset[str]  # its constants that are text
    catches_all: bool  # with a bare `except`


@lru_cache(maxsize=2000)
def outline_of(code: CodeType) -> CodeOutline:
    mentions: list[Mention] = []
    imports: list[tuple[str, str | None]] = []
    attributes: set[str] = set()
    catches_all = False
    for inner in nested_code(code):
        steps = [step for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
        for place, step in enumerate(steps):
            is_cell = step.opname in _CELL_LOADS and step.argval in code.co_freevars
            if is_cell or step.opname in _GLOBAL_LOADS:
                following = (steps[later] for later in range(place + 1, len(steps)))
                path = [
                    one.argval for one in takewhile(lambda one: one.opname in _ATTRIBUTE_LOADS, following)
                ]
                is_searched = steps[place + 1 + len(path)].opname == "CONTAINS_OP"
                mentions.append(Mention((step.argval, *path), is_cell, is_searched))
            elif step.opname == "IMPORT_NAME":
                members = steps[place - 1].argval
                imports += ((step.argval, member) for member in members or [None])
            elif step.opname in _ATTRIBUTE_LOADS:
                attributes.add(step.argval)
            elif step.opname == "PUSH_EXC_INFO":
                catches_all |= steps[place + 1].opname == "POP_TOP"
    words = (word for inner in nested_code(code) for word in inner.co_consts if isinstance(word, str))
    return CodeOutline(
        _text(code),
        tuple(dict.fromkeys(mentions)),
        frozenset(attributes),
        tuple(imports),
        frozenset(words),
        catches_all,
    )


def _text(constant: object) -> str:
    if isinstance(code := constant, CodeType):
        names = code.co_qualname, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
        shape = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
        return repr((code.co_code, code.co_exceptiontable, names, shape)) + _text(code.co_consts)
    if isinstance(constant, tuple):
        return f"({', '.join(map(_text, constant))})"
    if isinstance(constant, frozenset):  # code travels with its sets sorted
        return f"{{{', '.join(sorted(map(_text, constant)))}}}"
    return hex(constant) if type(constant) is int else repr(constant)
