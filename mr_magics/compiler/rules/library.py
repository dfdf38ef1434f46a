"""Pure functions of text from the standard library, such as those for paths and URLs. Python runs them."""

from __future__ import annotations

import html
import os
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib import parse

import polars as pl

from mr_magics.compiler.builder import Builder
from mr_magics.compiler.ir import INT, STR, Node, node
from mr_magics.compiler.rules.table import FUNCTIONS, function
from mr_magics.compiler.rules.text import several_strings, text
from mr_magics.compiler.runtime.kernels import field
from mr_magics.compiler.source import Unsupported
from mr_magics.compiler.values import Object, Value


@dataclass(frozen=True)
class _Url(Object):
    names: tuple[str, ...]
    parts: Node

    def attribute(self, name: str) -> Node:
        if name not in self.names:
            raise Unsupported
        return node(field, STR, self.parts, name=str(self.names.index(name)))


def _strings(count: int) -> pl.Struct:
    return pl.Struct({str(i): STR for i in range(count)})


def _url(real: Any, names: tuple[str, ...], b: Builder, value: Value, /) -> Value:
    url = _Url(names, b.in_python(lambda address: tuple(real(address)), _strings(len(names)), text(value)))
    b.checked(url.attribute("scheme"))
    return url


@function(os.path.splitext)
def _splitext(b: Builder, path: Value, /) -> Value:
    return several_strings(2, b.in_python(os.path.splitext, _strings(2), text(path)))


def _text_function(real: Any, gives: pl.DataType, b: Builder, value: Value, /) -> Value:
    return b.in_python(real, gives, text(value))


FUNCTIONS[parse.urlparse] = partial(_url, parse.urlparse, parse.ParseResult._fields)
FUNCTIONS[parse.urlsplit] = partial(_url, parse.urlsplit, parse.SplitResult._fields)
FUNCTIONS[ord] = partial(_text_function, ord, INT)
for _real in (os.path.basename, os.path.dirname, parse.unquote, parse.unquote_plus, html.unescape):
    FUNCTIONS[_real] = partial(_text_function, _real, STR)
