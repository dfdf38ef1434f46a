"""HDFS: over HTTP as `webhdfs://`, and through pyarrow and libhdfs as `hdfs://`."""

from __future__ import annotations

import functools
import getpass
import os
import queue
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from mr_magics.core.errors import UsageError
from mr_magics.storage.backends.fsspec_internals import libhdfs_class, webhdfs_class
from mr_magics.storage.backends.web import TIMEOUTS, unreachable
from mr_magics.storage.location import Location
from mr_magics.storage.store import RENEW_CREDENTIALS, Entry, Store, Url, first_line
from mr_magics.storage.streams import PieceWriter

_ERRORS: dict[str, type[OSError]] = {
    "FileNotFoundException": FileNotFoundError,
    "FileAlreadyExistsException": FileExistsError,
    "AlreadyBeingCreatedException": FileExistsError,
    "ParentNotDirectoryException": NotADirectoryError,
    "AccessControlException": PermissionError,
    "SecurityException": PermissionError,
    "InvalidToken": PermissionError,
}
_UNDER_A_FILE = re.compile(
    r"is not a directory|access=EXECUTE, inode=.*:-[-rwx]{9}"
)  # the latter in Hadoop 2


class _Hdfs(Store):
    loses_bytes_when = "its folder is probably over its space quota, or a DataNode has failed"

    def _options(self, url: Url, storage_options: Mapping[str, Any]) -> dict[str, Any]:
        login, _, server = url.authority.rpartition("@")
        host, port = server.rsplit(":", 1) if re.search(r":\d+$", server) else (server, "")
        if ":" in host and not host.startswith("["):
            raise UsageError("an HDFS URL's port is a number, and a password belongs in storage_options")
        user, _, password = map(unquote, login.partition(":"))
        in_url = {"host": host, "port": port and int(port), "user": user, "password": password}
        options = self.options_for([host, server], storage_options)
        return options | {name: value for name, value in in_url.items() if value}

    def _trash_root(self, location: Location) -> str:
        return f"/user/{location.options.get('user') or _login_name()}/.Trash"

    def trash(self, entry: Entry) -> bool:
        """As Hadoop's `TrashPolicyDefault`. What is in the trash already goes for good."""
        location = entry.location
        root = replace(location.at(self._trash_root(location)), is_private=True)
        if root.holds(location):
            return False
        if location.holds(root):
            raise OSError(f"it holds the trash, {root.path}")
        self.make_folder(location.at(root.parent.path))
        target, stamp = root / "Current", int(time.time() * 1000)
        *folders, name = location.path.strip("/").split("/")
        for folder in folders:
            taken = self.stat(target / folder)
            target /= f"{folder}{stamp}" if taken and not taken.is_folder else folder
        self.make_folder(target)
        self.rename(entry, target / (f"{name}{stamp}" if self.stat(target / name) else name))
        return True


def _login_name() -> str:
    try:
        return os.environ.get("HADOOP_USER_NAME") or getpass.getuser()
    except (OSError, KeyError):
        raise UsageError("this process has no login name; give the HDFS `user` in storage_options") from None


class WebHdfsStore(_Hdfs):
    schemes = ("webhdfs", "swebhdfs")

    def locate(self, url: Url, storage_options: Mapping[str, Any]) -> Location:
        options = self._options(url, storage_options)
        if "host" not in options:
            raise UsageError("a WebHDFS URL looks like webhdfs://NAMENODE:9870/path")
        if url.scheme == "swebhdfs":
            options["use_https"] = True
        options.setdefault("port", 9871 if options.get("use_https") else 9870)
        if not any(map(options.get, ("user", "token", "kerberos"))):
            options["user"] = _login_name()  # here in the kernel, so that every worker acts as the same user
        server = f"{options['host']}:{options['port']}".lower()
        return Location(url.normal_path, "webhdfs", options, server, self)

    def connect(self, location: Location) -> Any:
        fs = webhdfs_class()(**{**location.options, "use_listings_cache": False})
        if _raise_if_refused not in fs.session.hooks["response"]:
            fs.session.request = functools.partial(fs.session.request, timeout=TIMEOUTS)
            fs.session.hooks["response"].append(_raise_if_refused)
        return fs

    def explain(self, error: Exception, location: Location) -> tuple[type[OSError], str]:
        if reason := unreachable(error):
            is_name_node = location.server in reason
            return OSError, f"{reason}; {'check the host and port' if is_name_node else 'a DataNode is down'}"
        reason = first_line(error)
        if _UNDER_A_FILE.search(reason):
            return NotADirectoryError, reason
        if isinstance(error, PermissionError) and "expired" in reason:
            return PermissionError, f"{reason}; {RENEW_CREDENTIALS}"
        if isinstance(error, PermissionError) and "Permission denied" in reason:
            return PermissionError, f"{reason}; ask for that right, or give another `user` in storage_options"
        return super().explain(error, location)

    def _entry(self, location: Location, info: dict[str, Any]) -> Entry:
        is_folder = info["type"] == "directory"
        return Entry(
            location,
            "directory" if is_folder else "file",
            0 if is_folder else info["size"],
            info["modificationTime"] / 1000,
            int(info["permission"], 8),
            info["owner"],
            info["group"],
            info["replication"],
            version=str(info.get("fileId") or ""),
            may_grow=True,
        )

    def space(self, location: Location) -> tuple[int, int, int] | None:
        with suppress(OSError), location.connected("measure") as fs:  # before Hadoop 3.4, it is not known
            status = fs.ask("GETSTATUS", "/").json()["FsStatus"]
            return status["capacity"], status["used"], status["remaining"]
        return None

    def read_tagged(self, location: Location, start: int, end: int) -> tuple[bytes, str]:
        with location.connected("read") as fs:
            answer = fs.ask("OPEN", location.path, offset=start, length=end - start, redirect=False)
            return (fs.session.get(fs.data_node(answer)) if answer.is_redirect else answer).content, ""

    def _send_whole(
        self, location: Location, mode: str, like: Entry | None, content: bytes | Iterator[bytes]
    ) -> None:
        """In one CREATE: an erasure-coded file cannot be appended to."""
        fs, usual = location.fs, 0o600 if location.is_private else 0o644
        permissions = like.permissions if like and like.permissions is not None else usual
        flags = {"overwrite": str(mode == "wb").lower(), "permission": f"{permissions:o}"}
        answer = fs.ask("CREATE", location.path, "put", redirect=False, **flags)
        fs.session.put(
            fs.data_node(answer), data=content, headers={"Content-Type": "application/octet-stream"}
        )
        if like:  # Hadoop 3 applies its umask, and a new file has its folder's group
            fs.chmod(location.path, flags["permission"])
            with suppress(PermissionError):
                fs.chown(location.path, group=like.group)

    def _send_in_pieces(self, location: Location, mode: str, like: Entry | None) -> PieceWriter:
        return _OneRequest(
            functools.partial(self._send_whole, location, mode, like),
            functools.partial(self.remove, Entry(location, "file")),
        )

    def make_folder(self, folder: Location) -> None:
        """One by one: a parent that HDFS makes in passing gets the mode of its own, as 777 under /tmp."""
        if (entry := self.stat(folder)) and entry.is_folder:
            return
        self.make_folder(folder.parent)
        with folder.connected("create the folder") as fs:
            fs.ask("MKDIRS", folder.path, "put", permission="700" if folder.is_private else "755")

    def _move(self, source: Entry, target: Location) -> None:
        if not target.fs.ask("RENAME", source.location.path, "put", destination=target.path).json()[
            "boolean"
        ]:
            raise OSError("HDFS refused to rename it: it is gone, or the new name is taken or has no folder")

    def _trash_root(self, location: Location) -> str:
        with suppress(OSError), location.connected("find the trash") as fs:  # an encryption zone has its own
            return str(fs.ask("GETTRASHROOT", location.path).json()["Path"])
        with location.connected("find the trash") as fs:  # before Hadoop 2.9
            return f"{fs.home_directory()}/.Trash"

    def remove_if_empty(self, folder: Location) -> None:
        with suppress(OSError), folder.connected("delete") as fs:
            fs.rm(folder.path, recursive=False)


def _raise_if_refused(answer: Any, **_: Any) -> None:
    """fsspec would take a DataNode's error page for the file's content."""
    if answer.ok or (answer.status_code == 401 and "Negotiate" in answer.headers.get("WWW-Authenticate", "")):
        return
    try:
        remote = answer.json()["RemoteException"]
        kind, message = remote["exception"], remote["message"] or remote["exception"]
    except (ValueError, KeyError):
        kind = "SecurityException" if answer.status_code in (401, 403) else ""
        message = f"WebHDFS answered {answer.status_code} {answer.reason}"
    if message.startswith("Permission denied"):  # an old DataNode passes it on as a plain IOException
        kind = "AccessControlException"
    raise _ERRORS.get(kind, OSError)(message)


class _OneRequest:
    """Feeds pieces to a request that runs in a thread, and pulls its body from an iterator."""

    def __init__(self, send: Callable[[Iterator[bytes]], None], remove: Callable[[], None]) -> None:
        self._pieces: queue.Queue[bytes | None] = queue.Queue(1)
        self._sent: Future[None] = Future()
        self._remove = remove
        threading.Thread(target=self._run, args=(send,), name="mr-magics-upload", daemon=True).start()

    def _run(self, send: Callable[[Iterator[bytes]], None]) -> None:
        try:
            send(iter(self._pieces.get, None))
            self._sent.set_result(None)
        except BaseException as error:
            self._sent.set_exception(error)

    def write(self, data: bytes | None) -> None:
        while not self._sent.done():
            with suppress(queue.Full):
                return self._pieces.put(data, timeout=0.1)
        return self._sent.result()

    def close(self) -> None:
        self.write(None)
        self._sent.result()

    def discard(self) -> None:
        """HDFS keeps what has arrived, so the file has to be removed, unless it is another's."""
        with suppress(Exception):
            self.close()
        if not isinstance(self._sent.exception(), FileExistsError | PermissionError):
            self._remove()


class LibHdfsStore(_Hdfs):
    schemes = ("hdfs",)

    def locate(self, url: Url, storage_options: Mapping[str, Any]) -> Location:
        server = url.authority.rpartition("@")[2].lower()
        return Location(url.normal_path, "hdfs", self._options(url, storage_options), server, self)

    def connect(self, location: Location) -> Any:
        options = {**location.options, "use_listings_cache": False}
        if location.is_private:  # pyarrow has no chmod
            options["extra_conf"] = {**(options.get("extra_conf") or {}), "fs.permissions.umask-mode": "077"}
        return libhdfs_class()(**options)

    def explain(self, error: Exception, location: Location) -> tuple[type[OSError], str]:
        kind, reason = super().explain(error, location)
        if "Unable to load lib" in reason:
            reason += "; hdfs:// needs Java and libhdfs (JAVA_HOME, HADOOP_HOME), and webhdfs:// neither"
        return kind, reason

    def _entry(self, location: Location, info: dict[str, Any]) -> Entry:
        return replace(super()._entry(location, info), may_grow=True)

    def read_tagged(self, location: Location, start: int, end: int) -> tuple[bytes, str]:
        with location.connected(
            "read"
        ) as fs:  # for a range from 0, fsspec would seek in a stream that cannot
            return bytes(fs.cat_file(location.path, start, end, seekable=True)), ""

    def remove_if_empty(self, folder: Location) -> None:
        """pyarrow's `rmdir` would take the folder's content with it."""
        with suppress(OSError):
            if not self.children(folder):
                super().remove_if_empty(folder)


STORES = [WebHdfsStore(), LibHdfsStore()]
