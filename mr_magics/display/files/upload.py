"""`%hdfs put` with no source: files from the browser, in acknowledged chunks.

The stock upload widget sends a file as one message, and fails silently from 10 MiB.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from mr_magics.core import settings
from mr_magics.core.errors import UsageError
from mr_magics.core.secrets import mask
from mr_magics.display import markup as m
from mr_magics.display import surface
from mr_magics.storage.location import Location
from mr_magics.storage.paths import locate_new
from mr_magics.storage.tree import file_in_the_way
from mr_magics.storage.writer import AtomicWriter

SILENT_SECONDS = 60.0  # after which the browser counts as gone


def upload(folder: str, overwrite: bool) -> None:
    current = settings.current()
    location = locate_new(folder, current)
    if file := file_in_the_way(location):
        raise NotADirectoryError(f"{file} is not a folder")
    name = mask(folder, current)
    if folder == ".":
        name = "/" if current.default_fs else "the notebook's folder"
    text = f"An upload into {name} needs a running notebook. To copy a local file: %hdfs put LOCAL PATH"
    if not surface.is_notebook():
        print(text)
        return
    from mr_magics.display.files.upload_dialog import UploadDialog

    UploadDialog(name, Receiver(location, overwrite).answer).show(text, m.frame(text))


class Receiver:
    """Takes one file at a time: "begin", each "chunk", and "end" or "abort". Only a whole one appears."""

    def __init__(self, folder: Location, overwrite: bool) -> None:
        self._folder, self._overwrite = folder, overwrite
        self._lock = threading.RLock()
        self._writer: AtomicWriter | None = None
        self._watchdog: threading.Timer | None = None
        self._file = self._size = self._received = 0

    def answer(self, message: Mapping[str, Any], buffers: Sequence[Any]) -> dict[str, Any]:
        """Empty if all is well; else it has "exists" or "error"."""
        with self._lock:
            try:
                self._take(message, buffers)
            except Exception as error:  # the browser waits for an answer, whatever happens
                self._abort(message["file"])
                if isinstance(error, FileExistsError) and message["step"] == "begin":
                    return {"exists": True}
                return {"error": mask(str(error), settings.current())}
            return {}

    def _take(self, message: Mapping[str, Any], buffers: Sequence[Any]) -> None:
        step = message["step"]
        if step == "abort":
            return self._abort(message["file"])
        if step == "begin":
            self._abort(self._file)
            overwrite = self._overwrite or bool(message.get("replace"))
            self._writer = AtomicWriter(self._target(message["name"]), overwrite=overwrite)
            self._file, self._size, self._received = message["file"], message["size"], 0
        elif self._writer is None or message["file"] != self._file:
            raise UsageError("the upload was broken off; try again while no cell is running")
        elif message["offset"] != self._received or (step == "end" and self._received != self._size):
            raise UsageError("part of the file was lost on the way; try again")
        elif step == "chunk":
            self._writer.write(bytes(buffers[0]))
            self._received += memoryview(buffers[0]).nbytes
        else:
            self._writer.commit()
            return self._abort(self._file)
        return self._expect_more()

    def _target(self, name: str) -> Location:
        """A dropped folder's files come with relative paths."""
        if any(part in ("", ".", "..") or "\\" in part for part in name.split("/")):
            raise UsageError(f"{name!r} is not a name inside the folder")
        return self._folder / name

    def _expect_more(self) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        self._watchdog = threading.Timer(SILENT_SECONDS, self._abort, [self._file])
        self._watchdog.daemon = True
        self._watchdog.start()

    def _abort(self, file: int) -> None:
        """After a commit, it only forgets the file."""
        with self._lock:
            if self._writer and file == self._file:
                self._writer.abort()
                self._writer = None
                if self._watchdog:
                    self._watchdog.cancel()
