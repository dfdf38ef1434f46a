"""Files on a web server: read-only, and with no folders to list."""

from __future__ import annotations

import os
import re
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from typing import IO, Any, NoReturn
from urllib.parse import unquote, urlsplit

from mr_magics.core.errors import UsageError
from mr_magics.core.settings import cache_folder
from mr_magics.storage.location import Location, Version
from mr_magics.storage.store import CHECK_CREDENTIALS, NO_LISTING, Entry, Store, Url

TIMEOUTS = (20, 300)  # seconds to connect, and to wait for the next byte

_OPTIONS = ("headers", "auth", "verify", "cert", "proxies")  # the other plain options are other stores' keys
_COPY = "downloaded copy"
_CHUNK = 1 << 20
_SIGNED = re.compile(r"\?(.*&)?[\w-]*(sig|signature|token|key|secret|password)=.*", re.IGNORECASE)
_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")
_PATTERN = re.compile(r"\*|\{.*\}")

_sessions = threading.local()


class WebStore(Store):
    can_list = False

    def __init__(self, scheme: str) -> None:
        self.schemes = (scheme,)

    def split(self, scheme: str, rest: str) -> Url:
        authority = re.split("[/?#]", rest, maxsplit=1)[0]
        return Url(scheme, authority, rest[len(authority) :])

    def locate(self, url: Url, storage_options: Mapping[str, Any]) -> Location:
        """The path stays as it was typed, escapes and all."""
        login, _, server = url.authority.rpartition("@")
        if not server:
            raise UsageError(f"a web address looks like {url.scheme}://HOST/path")
        given = self.options_for([re.sub(r":\d+$", "", server), server], storage_options)
        options = {name: given[name] for name in _OPTIONS if name in given}
        if login:
            options["auth"] = [unquote(part) for part in login.partition(":")[::2]]
        path, _, query = url.path.partition("#")[0].partition("?")
        return Location(path or "/", url.scheme, options, server.lower(), self, query=query)

    def url(self, location: Location) -> str:
        return super().url(location) + _SIGNED.sub("", location.query and f"?{location.query}")

    def without_credentials(self, url: Url) -> Url:
        return Url(url.scheme, url.authority.rpartition("@")[2], _SIGNED.sub("", url.path))

    def refuse_if_read_only(self, location: Location) -> None:
        _refuse(location)

    def connect(self, location: Location) -> Any:
        """This thread's `requests.Session` for that server."""
        import requests

        key = f"{os.getpid()} {location.server}"
        return vars(_sessions).get(key) or vars(_sessions).setdefault(key, requests.Session())

    def explain(self, error: Exception, location: Location) -> tuple[type[OSError], str]:
        answer = getattr(error, "response", None)
        if answer is None:
            return (OSError, reason) if (reason := unreachable(error)) else super().explain(error, location)
        reason = f"the server answered {answer.status_code} {answer.reason}"
        if answer.status_code in (401, 403):
            return PermissionError, f"{reason}; check the address, or {CHECK_CREDENTIALS}"
        return FileNotFoundError if answer.status_code in (404, 410) else OSError, reason

    def _get(self, location: Location, span: str | None) -> Any:
        options = dict(location.options)
        headers = {**options.pop("headers", {}), "Accept-Encoding": "identity", "Range": span}
        if isinstance(options.get("auth"), list):
            options["auth"] = tuple(options["auth"])
        address = super().url(location) + (location.query and f"?{location.query}")
        answer = location.fs.get(address, headers=headers, stream=True, timeout=TIMEOUTS, **options)
        if not answer.ok and answer.status_code != 416:
            answer.close()
            answer.raise_for_status()
        return answer

    def stat(self, location: Location) -> Entry | None:
        """Asks for one byte, since a signed address allows no HEAD. A server that sends all is copied."""
        if copy := location.options.get(_COPY):
            return Entry(location, "file", copy.size)
        if _PATTERN.search(location.path):
            return None
        with (
            suppress(FileNotFoundError),
            location.explained("read"),
            self._get(location, "bytes=0-0") as answer,
        ):
            if urlsplit(answer.url).path.endswith("/") and "html" in answer.headers.get("Content-Type", ""):
                raise UsageError(f"{location} is a web page, perhaps a folder's index; {NO_LISTING}")
            if (served := _served_range(answer)) and served[0] == 0:
                return Entry(location, "file", served[1], _modified(answer), version=_version(answer))
            if answer.status_code == 200:
                return _copied(location, answer)
            with self._get(location, None) as whole:
                return _copied(location, whole)
        return None

    def is_exact(self, version: Version) -> bool:
        """An ETag, which is in quotes, may be made from the time if the server tells one."""
        return version.modified is None and '"' in version.tag

    def read_tagged(self, location: Location, start: int, end: int) -> tuple[bytes, str]:
        if copy := location.options.get(_COPY):
            return copy.read(start, end), ""
        with location.explained("read"):
            data, version = b"", ""
            while start + len(data) < end:  # a server may send less than was asked for
                at = start + len(data)
                with self._get(location, f"bytes={at}-{end - 1}") as answer:
                    if answer.status_code == 416:
                        break
                    if answer.status_code == 200:  # one server of several, or a cache, ignores ranges
                        return _cut_from(answer, start, end), _version(answer)
                    served = _served_range(answer)
                    if not served or served[0] != at or not answer.content:
                        raise OSError(f"the server did not send the bytes from {at:,} that were asked for")
                    if version not in ("", version := _version(answer)):
                        raise OSError("it was replaced meanwhile")
                    data, end = data + answer.content[: end - at], min(end, served[1])
            return data, version

    def open(self, location: Location, mode: str, like: Entry | None = None) -> IO[bytes]:
        return super().open(location, mode) if mode == "rb" else _refuse(location)

    def children(self, folder: Location) -> list[Entry]:
        raise OSError(f"{folder}: cannot list: {NO_LISTING}")

    def make_folder(self, folder: Location) -> None:
        _refuse(folder)

    def rename(self, source: Entry, target: Location, *, overwrite: bool = False) -> None:
        _refuse(source.location)

    def remove(self, entry: Entry) -> None:
        _refuse(entry.location)


def _refuse(location: Location) -> NoReturn:
    raise PermissionError(f"{location}: cannot write: {location.protocol}:// is read-only")


class _Copy:
    """A whole answer, in a nameless file that goes with the last location that reads it."""

    def __init__(self, answer: Any) -> None:
        folder = str(cache_folder())  # the system's temporary folder is often a RAM disk
        self._file = tempfile.SpooledTemporaryFile(_CHUNK, dir=folder if os.access(folder, os.W_OK) else None)  # noqa: SIM115
        self._reading = threading.Lock()
        self.size = sum(map(self._file.write, answer.iter_content(_CHUNK)))

    def read(self, start: int, end: int) -> bytes:
        with self._reading:
            self._file.seek(start)
            return self._file.read(max(0, min(end, self.size) - start))

    def __del__(self) -> None:
        self._file.close()


def _copied(location: Location, answer: Any) -> Entry:
    copy = _Copy(answer)
    return Entry(
        replace(location, options={_COPY: copy}), "file", copy.size, _modified(answer), origin=location
    )


def _served_range(answer: Any) -> tuple[int, int] | None:
    """Where the answer starts, and the size of the whole file."""
    is_plain = answer.status_code == 206 and answer.headers.get("Content-Encoding", "identity") == "identity"
    found = _RANGE.fullmatch(answer.headers.get("Content-Range", "")) if is_plain else None
    return (int(found[1]), int(found[2])) if found else None


def _cut_from(answer: Any, start: int, end: int) -> bytes:
    pieces, position = [], 0
    for chunk in answer.iter_content(_CHUNK):
        pieces.append(chunk[max(0, start - position) : end - position])
        if (position := position + len(chunk)) >= end:
            break
    return b"".join(pieces)


def _version(answer: Any) -> str:
    size = served[1] if (served := _served_range(answer)) else answer.headers.get("Content-Length")
    return f"{size} {answer.headers.get('ETag', '').removeprefix('W/')} {answer.headers.get('Last-Modified')}"


def _modified(answer: Any) -> float | None:
    with suppress(ValueError):
        return parsedate_to_datetime(answer.headers.get("Last-Modified", "")).timestamp()
    return None


def unreachable(error: BaseException) -> str | None:
    """For a failed connection of `requests`, whose own message is a tower of wrapped errors."""
    import requests

    if not isinstance(
        error, requests.ConnectionError | requests.Timeout | requests.exceptions.ChunkedEncodingError
    ):
        return None
    host = urlsplit(str(error.request.url)).netloc.rpartition("@")[2] if error.request else "the server"
    while inner := error.__cause__ or error.__context__:
        error = inner
    return f"the connection to {host} failed ({getattr(error, 'strerror', None) or error})"


STORES = [WebStore("http"), WebStore("https")]
