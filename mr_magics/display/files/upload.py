"""`%hdfs put` with no source: files from the browser, in acknowledged chunks (see `assets/upload.js`).

The stock upload widget sends a file as one message, and fails silently from 10 MiB.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from mr_magics.core import settings
from mr_magics.core.errors import UsageError
from mr_magics.core.secrets import mask
from mr_magics.core.text import counted, size
from mr_magics.display import markup as m
from mr_magics.display.view import View
from mr_magics.storage.backends import store_of
from mr_magics.storage.location import Location
from mr_magics.storage.paths import locate_new
from mr_magics.storage.tree import file_in_the_way, stat
from mr_magics.storage.writer import AtomicWriter

SILENT_SECONDS = 60.0  # after which the browser counts as gone, and half a file is removed
_FEW_NAMES = 8  # for more in one folder, it is quicker to list that


class UploadDialog(View):
    """Takes one file at a time. Only a whole one appears."""

    def __init__(self, folder: str, *, overwrite: bool) -> None:
        current = settings.current()
        self._folder, self._overwrite = locate_new(folder, current), overwrite
        if file := file_in_the_way(self._folder):
            raise NotADirectoryError(f"{file} is not a folder")
        top = "/" if current.default_fs else "the notebook's folder"
        self._name = top if folder == "." else mask(folder, current)
        self._lock = threading.RLock()
        self._writer: AtomicWriter | None = None
        self._watchdog: threading.Timer | None = None
        self._upload, self._received = "", 0
        self._files = self._bytes = 0

    def text(self) -> str:
        if self._files:
            return f"Uploaded {counted(self._files, 'file')} ({size(self._bytes)}) into {self._name}."
        return (
            f"An upload into {self._name} needs a running notebook that can show widgets. "
            "To copy a local file: %hdfs put LOCAL PATH"
        )

    def html(self) -> m.Html:
        zone = m.tag(
            "div",
            "Drop files or folders here, or ",
            m.tag("button", "Choose files", data_command="chooseFiles"),
            " ",
            m.tag("button", "Choose a folder", data_command="chooseFolder"),
            m.tag("input", name="chooseFiles", type="file", multiple=True, hidden=True),
            m.tag("input", name="chooseFolder", type="file", webkitdirectory=True, hidden=True),
            class_="mr-drop",
            data_upload=mask(str(self._folder), settings.current()),
            data_uploaded=self._files,  # so that each file renews the saved form
        )
        return m.joined([self._title(), zone])

    def still(self, html: m.Html, *, orphaned: bool) -> tuple[str, m.Html]:
        return self.text(), m.joined([self._title(), self.text()])

    def act(self, action: str, argument: Any) -> dict[str, Any]:
        with self._lock:
            try:
                if action == "check":
                    return {"existing": [] if self._overwrite else self._existing(argument)}
                if action == "chunk":
                    return self._take(argument)
                self.close()
                return {}
            except Exception as error:  # it is about one file, and is shown beside that
                if action == "chunk":
                    self.close()
                if isinstance(error, FileExistsError):
                    return {"exists": True}
                return {"error": mask(str(error), settings.current())}

    def close(self) -> None:
        with self._lock:
            if self._watchdog:
                self._watchdog.cancel()
            if self._writer:
                self._writer.abort()
            self._writer = None

    def _title(self) -> m.Html:
        return m.heading([m.titled("Upload", f"into {self._name}")])

    def _existing(self, names: Sequence[str]) -> list[str]:
        by_folder: defaultdict[Location, list[str]] = defaultdict(list)
        for name in filter(_is_inside, names):
            by_folder[(self._folder / name).parent].append(name)
        existing = []
        for folder, inside in by_folder.items():
            if len(inside) <= _FEW_NAMES:
                existing += [name for name in inside if stat(self._folder / name)]
            elif (entry := stat(folder)) and entry.is_folder:
                taken = {child.name for child in store_of(folder).children(folder)}
                existing += [name for name in inside if name.rpartition("/")[2] in taken]
        return existing

    def _take(self, chunk: Mapping[str, Any]) -> dict[str, Any]:
        """Says where to go on: at the start again, if what came before was dropped in a long silence."""
        if not self._writer or chunk["upload"] != self._upload:
            self.close()
            if not _is_inside(chunk["name"]):
                raise UsageError(f"{chunk['name']!r} is not a name inside the folder")
            overwrite = self._overwrite or chunk["replace"]
            self._writer = AtomicWriter(self._folder / chunk["name"], overwrite=overwrite)
            self._upload, self._received = chunk["upload"], 0
        if chunk["offset"] == self._received:
            data = chunk.get("data", b"")
            if self._received + len(data) > chunk["size"] or (chunk["size"] and not data):
                raise UsageError("the file changed while it was being read; choose it again")
            self._writer.write(data)
            self._received += len(data)
        if self._received < chunk["size"]:
            self._expect_more()
            return {"offset": self._received}
        self._writer.commit()
        self._files, self._bytes = self._files + 1, self._bytes + self._received
        self.close()
        return {"done": True}

    def _expect_more(self) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        self._watchdog = threading.Timer(SILENT_SECONDS, self.close)
        self._watchdog.daemon = True
        self._watchdog.start()


def _is_inside(name: str) -> bool:
    """A dropped folder's files come with relative paths."""
    return not any(part in ("", ".", "..") or "\\" in part for part in name.split("/"))
