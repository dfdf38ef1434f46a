"""Keeps credentials out of what is shown, logged or saved."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, unquote

from mr_magics.settings import Settings

HIDDEN = "***"

_SHORTEST = 4  # anything shorter would blot out ordinary text
_SECRET_NAME = re.compile(r"key|secret|token|passw|credential|connection_string|authorization|cookie", re.I)
_VARIABLES = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"),
    *("AZURE_STORAGE_CONNECTION_STRING", "AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY"),
    *("AZURE_STORAGE_SAS_TOKEN", "AZURE_STORAGE_CLIENT_SECRET", "AZURE_CLIENT_SECRET"),
    "MR_MAGICS_STORAGE_OPTIONS",
)
_ELLIPSIS = re.compile(r"(\.{3,}|…)")
# A password may hold a slash; but except on S3, digits and a slash are a port and a path.
_LOGIN = re.compile(r"(s3[an]?://)[^\s/:@]+:[^\s@]+@|(://)[^\s/:@]*:(?:[^\s/]+|(?!\d*/)[^\s@]+)@")
_PARAMETER = re.compile(
    r"((?:[?&](?:sig|signature|delegation|x-amz-(?:signature|credential|security-token))"
    r"|AccountKey|SharedAccessSignature)=)([^\s&;'\"]+)",
    re.IGNORECASE,
)


def mask(text: str, settings: Settings) -> str:
    """`text` with each known secret, and whatever has the place of one in a URL, replaced by `***`."""
    secrets = sorted(_secrets(settings), key=len, reverse=True)
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    for secret in secrets:
        text = _without_remains(text, secret)
    if "://" in text:
        text = _LOGIN.sub(rf"\1\2{HIDDEN}@", text)
    return _PARAMETER.sub(rf"\1{HIDDEN}", text) if "=" in text else text


def _without_remains(text: str, secret: str) -> str:
    """Text that was shortened may keep the start of a secret before its ellipsis, or the end after it."""
    pieces = _ELLIPSIS.split(text)
    for place in range(1, len(pieces), 2):
        pieces[place - 1] = _without_start(pieces[place - 1], secret)
        pieces[place + 1] = _without_start(pieces[place + 1][::-1], secret[::-1])[::-1]
    return "".join(pieces)


def _without_start(text: str, secret: str) -> str:
    start = text.find(secret[:_SHORTEST], -len(secret))
    while start >= 0 and not secret.startswith(text[start:]):
        start = text.find(secret[:_SHORTEST], start + 1)
    return text if start < 0 else text[:start] + HIDDEN


def _secrets(settings: Settings) -> set[str]:
    values = [*_secret_values(settings.storage_options), *(os.environ.get(name, "") for name in _VARIABLES)]
    values = [value for value in values if len(value) >= _SHORTEST]
    values += [found[2] for value in values for found in _PARAMETER.finditer(f"?{value}")]
    return {form for value in values for form in (value, quote(value, safe=""), unquote(value))}


def _secret_values(options: Mapping[str, object], secret: bool = False) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secret_values(value, secret or name in ("credential", "token"))
        elif isinstance(value, str) and (secret or _SECRET_NAME.search(str(name))):
            yield value
