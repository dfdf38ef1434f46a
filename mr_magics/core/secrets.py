"""Keeps credentials out of what is shown, logged or saved.

The kernel knows the secrets, and masks text before it shortens it. A worker has to shorten text without
knowing them. So it cuts at a `safe_end` or a `safe_start` and marks the cut, and the kernel then masks
whatever part of a secret touches the mark.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any, Protocol
from urllib.parse import quote, unquote

HIDDEN = "***"
LONGEST = 8000  # above any key, token or signed URL

_SHORTEST = 4  # anything shorter would blot out ordinary text
_UNMISTAKABLE = 16  # so long a part of a secret is masked also where a library has cut it without a mark
_MOST_ITEMS = 100  # a larger dict or list is data

# These match a name in snake case.
_SECRET_NAME = re.compile(
    r"passw(or)?d|passphrase|secret(?!ar)|credential|authorization|conn(ection)?_?str|(^|_)(creds|pass|pwd?)$"
    r"|(api|access|account|private|license|encryption|signing|storage|auth)_?key"
    r"|(api|access|auth|bearer|refresh|session|security|sas)_?token|storage_options$"
)
_PERHAPS_SECRET_NAME = re.compile(r"token$|(^|_)(key|auth|cookies?|pat|sas)$")
_ABOUT_A_SECRET = re.compile(
    r"_(file|path|dir|folder|ur[il]|name|type|env|var|col|column|field|pattern|provider|class|helper)$"
)
_HOLDS_ONLY_SECRETS = re.compile(r"(credentials?|creds|secrets|token|cookies|passwords|keys)$")
_NEVER_SECRET = (
    "true",
    "false",
    "none",
    "anon",
    "browser",
    "cache",
    "cloud",
    "google_default",
)  # gcsfs's `token`
_IPYTHONS = re.compile(r"In|Out|_+(i+|[io]h)?\d*")

# A password may hold a slash; but except on S3, digits and a slash are a port and a path.
_LOGIN = re.compile(r"(s3[an]?://)[^\s/:@]+:([^\s@]+)@|(://)[^\s/:@]*:([^\s/]+|(?!\d*/)[^\s@]+)@")
_PARAMETER = re.compile(
    r"((?:[?&](?:sig|signature|delegation|x-amz-(?:signature|credential|security-token)|password"
    r"|(?:access_)?token|api_?key|client_secret)|AccountKey|SharedAccess(?:Key|Signature)|;(?:password|pwd))="
    r"|\bBearer (?=[\w.~+/=-]{16}))([^\s&;'\"]+)",
    re.IGNORECASE,
)
_SETTING = re.compile(r"""(?<![\w.-])(?:-D)?(--[\w-]+ +(?!-)|[\w.-]+=)("[^"]+"|'[^']+'|[^\s'"]+)""")
_CUT = re.compile(r"\.{3,}|…|\n?\[[\d,]+ more characters[^\]\n]*\]\n?")
_CUT_LOGIN = re.compile(rf"(://[^\s/:@]*:)(?!\d+/)[^\s@]{{1,200}}?(?={_CUT.pattern})")
_DELIMITERS = " \t\r\n'\"=,:;/()[]{}"

_remembered: deque[str] = deque(maxlen=200)


class HasStorageOptions(Protocol):
    @property
    def storage_options(self) -> Mapping[str, Any]: ...


def mask(text: str, settings: HasStorageOptions) -> str:
    return Secrets(settings).mask(text)


class Secrets:
    """The values that are named like secrets in the settings, the environment and the notebook."""

    def __init__(self, settings: HasStorageOptions) -> None:
        self._whole: set[str] = set()
        self._in_part: set[str] = set()
        self.add(settings)

    def add(self, settings: HasStorageOptions) -> None:
        values = {
            *_remembered.copy(),
            *_found_in(settings.storage_options, is_configuration=True),
            *_found_in(os.environ.copy(), is_configuration=True),
            *_found_in(_notebook(), depth=2),
        }
        self._whole |= {form for value in values for form in _forms(value)}
        # Much of a connection string is harmless, and common. Its secret parts are among the values too.
        self._in_part |= {form for value in values if not any(_parts(value)) for form in _forms(value)}

    def mask(self, text: str) -> str:
        """With `***` for each secret or its remains, and for whatever has the place of one in a URL."""
        spans = [span for secret in self._whole if secret in text for span in _occurrences(secret, text)]
        text = _without(text, sorted([*spans, *self._remains(text)]))
        if "://" in text:
            text = _LOGIN.sub(rf"\1\3{HIDDEN}@", text)
            text = _CUT_LOGIN.sub(rf"\1{HIDDEN}", text)
        return _PARAMETER.sub(rf"\1{HIDDEN}", text) if "=" in text or "Bearer " in text else text

    def _remains(self, text: str) -> Iterator[tuple[int, int]]:
        touched = [one for one in self._in_part if one[:_SHORTEST] in text or one[-_SHORTEST:] in text]
        cuts = [cut.span() for cut in _CUT.finditer(text)] if self._in_part else []
        for (_, start), (end, _) in pairwise(cuts):
            if _SHORTEST <= end - start <= LONGEST and any(text[start:end] in one for one in self._in_part):
                yield start, end
        for secret in touched:
            yield from _beginnings(secret, text, {start for start, _ in cuts})
            backwards = _beginnings(secret[::-1], text[::-1], {len(text) - end for _, end in cuts})
            yield from ((len(text) - end, len(text) - start) for start, end in backwards)


def _occurrences(part: str, text: str) -> Iterator[tuple[int, int]]:
    start = -1
    while (start := text.find(part, start + 1)) >= 0:
        yield start, start + len(part)


def _beginnings(secret: str, text: str, cuts: set[int]) -> Iterator[tuple[int, int]]:
    for start, least in _occurrences(secret[:_SHORTEST], text):
        end = start + len(os.path.commonprefix([secret, text[start : start + len(secret)]]))  # noqa: RUF071
        # A mark may begin with the very character that was cut off.
        if end - start >= _UNMISTAKABLE or not cuts.isdisjoint(range(max(least, end - 3), end + 1)):
            yield start, end


def _without(text: str, spans: Iterable[tuple[int, int]]) -> str:
    pieces, done = list[str](), 0
    for start, end in spans:
        if start > done or not pieces:
            pieces += text[done:start], HIDDEN
        done = max(done, end)
    return "".join([*pieces, text[done:]])


@lru_cache(maxsize=1024)
def _forms(value: str) -> frozenset[str]:
    """As it may be written in a URL, a `repr`, JSON or a command; and each line, if it has several."""
    data = value.encode(errors="backslashreplace")
    forms = {value, value.strip(), quote(data, safe=""), unquote(value), value.replace("'", "'\"'\"'")}
    forms |= {repr(value)[1:-1], repr(f'"{value}')[2:-1], repr(data)[2:-1], json.dumps(value)[1:-1]}
    forms |= {form.replace("\\", "\\\\") for form in forms}
    forms |= {line.strip() for line in value.splitlines() if len(line) >= 2 * _SHORTEST}
    return frozenset(form for form in forms if len(form) >= _SHORTEST)


def _notebook() -> dict[str, Any]:
    """Its variables, or a script's. IPython's record of inputs and outputs is left out."""
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    names = shell.user_ns if shell else vars(sys.modules["__main__"])
    return {name: value for name, value in names.copy().items() if not _IPYTHONS.fullmatch(str(name))}


def _found_in(named: Mapping[Any, Any], is_configuration: bool = False, depth: int = 6) -> Iterator[str]:
    for name, value in list(named.items()):
        kind = type(value)
        if issubclass(kind, dict) or (is_configuration and isinstance(value, Mapping)):
            if depth and len(value) <= _MOST_ITEMS:
                yield from _found_in(value, is_configuration, depth - 1)
                if _HOLDS_ONLY_SECRETS.search(_in_snake_case(str(name))):
                    yield from _secrets_among(str(name), list(value.values()), is_configuration)
        elif kind in (list, tuple):
            yield from _secrets_among(str(name), value if len(value) <= _MOST_ITEMS else (), is_configuration)
        elif kind in (str, bytes):
            yield from _secrets_among(str(name), [value], is_configuration)


def _secrets_among(name: str, values: Iterable[object], is_configuration: bool) -> Iterator[str]:
    for value in values:
        if isinstance(value, str | bytes) and _SHORTEST <= len(value) <= LONGEST:
            text = value if isinstance(value, str) else value.decode("latin-1")
            yield from _parts(text)
            if _is_secret(name, text, is_configuration):
                yield text


def _parts(value: str) -> Iterator[str]:
    """The secrets inside a URL, a connection string or a JSON object."""
    if "://" in value:
        yield from (login[2] or login[4] for login in _LOGIN.finditer(value) if "{" not in login[0])
    if "=" in value:
        yield from (found[2] for found in _PARAMETER.finditer(f"?{value}") if "{" not in found[0])
    if value.startswith("{") and _SECRET_NAME.search(value.lower()):
        with contextlib.suppress(ValueError, RecursionError):
            yield from _found_in(json.loads(value), is_configuration=True)


@lru_cache(maxsize=4096)
def _in_snake_case(name: str) -> str:
    return "_".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()


def _is_secret(name: str, value: str, is_configuration: bool) -> bool:
    """In code, a `key` or a `token` is mostly data, so there the value must look like a secret too."""
    words = _in_snake_case(name)
    is_certain = bool(_SECRET_NAME.search(words))
    if not (is_certain or _PERHAPS_SECRET_NAME.search(words)) or _ABOUT_A_SECRET.search(words):
        return False
    if value.lower() in _NEVER_SECRET or (os.path.isabs(value) and os.path.exists(value)):
        return False
    if is_certain or is_configuration:
        return True
    if re.search(r"\s|\.[a-z]{2,7}$", value) or (words.endswith("key") and re.fullmatch("[a-z_]+", value)):
        return False
    is_mixed = re.search(r"\d", value) and re.search("[A-Za-z]", value) and name not in ("key", "token")
    return len(value) >= (7 if is_mixed else 16)


def remember(named: Mapping[str, Any], is_configuration: bool = False) -> None:
    """The secrets among a job's own settings, which no variable need hold."""
    _remembered.extend(set(_found_in(named, is_configuration)).difference(_remembered))


def masked_command(command: str) -> str:
    """Without the secrets that are written out in it, as in `DB_PASSWORD=x`. Those are remembered."""

    def masked(setting: re.Match[str]) -> str:
        name, value = setting[1].strip("-= "), setting[2].strip("'\"")
        if value.startswith("$") or not _is_secret(name, value, name.isupper()):
            return setting[0].removesuffix(setting[2]) + masked_command(setting[2])
        remember({name: value}, is_configuration=True)
        return setting[0].removesuffix(setting[2]) + HIDDEN

    return _SETTING.sub(masked, command)


def safe_end(text: str, most: int) -> int:
    """Where to cut off the rest: in no URL's secret, and not so early in a word that it cannot be known."""
    near = range(max(1, most - _SHORTEST + 1), most + 1)
    end = next((end for end in near if text[end - 1] in _DELIMITERS), most)
    return min((start for start, _ in _places_around(text, end)), default=end)


def safe_start(text: str, least: int) -> int:
    """The same, for cutting off the beginning."""
    near = range(least, min(len(text), least + _SHORTEST))
    start = next((start for start in reversed(near) if text[start] in _DELIMITERS), least)
    return max((end for _, end in _places_around(text, start)), default=start)


def _places_around(text: str, cut: int) -> list[tuple[int, int]]:
    start = max(0, cut - LONGEST)
    near = text[start : cut + LONGEST]
    logins = _LOGIN.finditer(near) if "://" in near else ()
    parameters = _PARAMETER.finditer(near) if "=" in near or "Bearer " in near else ()
    spans = ((start + found.start(), start + found.end()) for found in (*logins, *parameters))
    return [(first, last) for first, last in spans if first < cut < last]
