"""fsspec's WebHDFS, with any name allowed for a file, and with every refusal noticed."""

from __future__ import annotations

import functools
from typing import Any

import requests
from fsspec.implementations.webhdfs import WebHDFS

_TIMEOUTS = (20, 300)  # seconds to connect, and to wait for the next byte
_ERRORS: dict[str, type[OSError]] = {
    "FileNotFoundException": FileNotFoundError,
    "FileAlreadyExistsException": FileExistsError,
    "AlreadyBeingCreatedException": FileExistsError,
    "ParentNotDirectoryException": NotADirectoryError,
    "AccessControlException": PermissionError,
    "SecurityException": PermissionError,
}


class WebHdfsFileSystem(WebHDFS):  # type: ignore[misc]
    def _connect(self) -> None:
        super()._connect()
        self.session.request = functools.partial(self.session.request, timeout=_TIMEOUTS)
        # fsspec would take a DataNode's error page for the file's content.
        self.session.hooks["response"].append(_raise_if_refused)

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        """fsspec parses every path as a URL, which cuts a name at `#` or `?`."""
        return path

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        """In one request, with no reading ahead."""
        length = None if end is None else end - (start or 0)
        answer = self._call("OPEN", path=path, offset=start, length=length, redirect=False)
        if answer.is_redirect:
            answer = self.session.get(self._apply_proxy(answer.headers["Location"]))
        return bytes(answer.content)

    def pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **_: Any) -> None:
        overwrite = "false" if mode == "create" else "true"
        answer = self._call("CREATE", "put", path, redirect=False, overwrite=overwrite)
        data_node = self._apply_proxy(answer.headers["Location"])
        self.session.put(data_node, data=value, headers={"content-type": "application/octet-stream"})

    def mv(self, path1: str, path2: str, **_: Any) -> None:
        if not self._call("RENAME", "put", path1, destination=path2).json()["boolean"]:
            raise OSError(f"HDFS refused to rename {path1} to {path2}")

    def rmdir(self, path: str) -> None:
        self.rm(path, recursive=False)

    def space(self) -> tuple[int, int, int]:
        """The cluster's bytes: in all, used and free."""
        status = self._call("GETSTATUS", path="/").json()["FsStatus"]
        return status["capacity"], status["used"], status["remaining"]


def _raise_if_refused(answer: requests.Response, **_: Any) -> None:
    if answer.ok or (answer.status_code == 401 and "Negotiate" in answer.headers.get("WWW-Authenticate", "")):
        return
    try:
        remote = answer.json()["RemoteException"]
        kind, message = remote["exception"], remote["message"]
    except (ValueError, KeyError):
        kind, message = "", f"WebHDFS answered {answer.status_code} {answer.reason}"
    raise _ERRORS.get(kind, OSError)(message)
