"""URLs and paths. The plain ones, on which every version of Python agrees, are taken apart here."""

from __future__ import annotations

import os
import posixpath
import re
from typing import Any
from urllib import parse

from mr_magics.compiler.native.lowering.intrinsics import make
from mr_magics.compiler.native.lowering.rules import declared_type, implements, in_python, pure
from mr_magics.compiler.native.lowering.types import STR

_PLAIN_URL = re.compile(
    r"(?:([a-z]+)://([\w.:@-]*)|(?!//))(/[!\"$-:<->@-~]*)?(?:\?([!\"$-~]*))?(?:#([!-~]*))?", re.ASCII
)
_FIVE_TEXTS = declared_type(tuple[str, str, str, str, str])
_SIX_TEXTS = declared_type(tuple[str, str, str, str, str, str])


@implements(parse.urlsplit)
def _split_url(url: str) -> Any:
    found = _PLAIN_URL.fullmatch(url)
    parts = found.groups("") if found else in_python(_parts, _FIVE_TEXTS, (url, False))
    return make(parse.SplitResult, *parts)


@implements(parse.urlparse)
def _parsed_url(url: str) -> Any:
    if found := _PLAIN_URL.fullmatch(url):
        scheme, host, path, query, fragment = found.groups("")
        return make(parse.ParseResult, scheme, host, path, "", query, fragment)
    return make(parse.ParseResult, *in_python(_parts, _SIX_TEXTS, (url, True)))


def _parts(url: str, with_parameters: bool) -> tuple[str, ...]:
    return tuple(parse.urlparse(url) if with_parameters else parse.urlsplit(url))


def _host_part(name: str, kind: Any) -> None:
    def of_host(netloc: str) -> Any:
        return getattr(parse.SplitResult("", netloc, "", "", ""), name)

    @implements(getattr(parse.SplitResult, name))
    def part(url: parse.ParseResult | parse.SplitResult) -> Any:
        return in_python(of_host, kind, (url.netloc,))


_host_part("hostname", declared_type(str | None))
_host_part("port", declared_type(int | None))


@implements(parse.unquote)
def _unquoted(text: str) -> Any:
    return in_python(parse.unquote, STR, (text,)) if "%" in text else text


@implements(parse.unquote_plus)
def _unquoted_field(text: str) -> Any:
    return parse.unquote(text.replace("+", " "))


@implements(parse.parse_qsl)
def _query_pairs(query: str) -> Any:
    pairs = (field.partition("=") for field in query.split("&"))
    return [(parse.unquote_plus(name), parse.unquote_plus(value)) for name, _, value in pairs if value]


@implements(parse.parse_qs)
def _query(query: str) -> Any:
    found: Any = {}
    for name, value in parse.parse_qsl(query):
        found.setdefault(name, []).append(value)
    return found


@implements(posixpath.basename)
def _file_name(path: str) -> Any:
    return path.rpartition("/")[2]


@implements(posixpath.splitext)
def _stem_and_suffix(path: str) -> Any:
    dot = path.rfind(".") if "." in _file_name(path).lstrip(".") else len(path)
    return path[:dot], path[dot:]


pure(str, parse.unquote, parse.unquote_plus, parse.quote, parse.quote_plus, parse.urljoin)
pure(list[tuple[str, str]], parse.parse_qsl)
pure(dict[str, list[str]], parse.parse_qs)
pure(str, os.path.basename, os.path.dirname, os.path.normpath, os.path.join)
pure(tuple[str, str], os.path.splitext, os.path.split)
