"""An output folder that appears whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence

from mr_magics.core.errors import UsageError
from mr_magics.storage.commit.contents import Contents, children_if_any, lost_race, refuse_foreign
from mr_magics.storage.commit.local import LocalCommit
from mr_magics.storage.commit.remote import RemoteCommit
from mr_magics.storage.location import Location
from mr_magics.storage.tree import file_in_the_way, is_hidden, lies_within, real, stat


class OutputFolder:
    """`check`, then `begin`, then `commit` or `abort`, from any thread.

    Of two jobs that write one folder at once, one gets a `FileExistsError` from any of the first three.
    """

    def __init__(self, location: Location, *, overwrite: bool, inputs: Sequence[Location]) -> None:
        self.location = location
        self._folder = real(location)
        self._overwrite, self._inputs = overwrite, inputs
        self._commit = LocalCommit(self._folder) if location.is_local else RemoteCommit(self._folder)
        self._seen: Contents | None = None

    def check(self) -> None:
        """Raises unless the folder may be written. Call it before any work."""
        folder = self._folder
        if folder == folder.parent:
            raise UsageError(f"the output cannot be the root of {folder}; name a folder inside it")
        if file := file_in_the_way(folder):
            kind = FileExistsError if file == folder else NotADirectoryError
            raise kind(f"{file} is a file, and the output is a folder; choose another name")
        self._commit.settle()
        if stat(folder):
            self._refuse_inputs()
            if not self._overwrite:
                raise self._exists()
        children = children_if_any(folder)
        refuse_foreign(self.location, children)
        self._seen = Contents.of(children)

    def begin(self) -> Location:
        """A private folder for the workers to write into."""
        if self._seen is None:
            self.check()
        try:
            staging = self._commit.begin()
            self._verify(self._folder)
        except BaseException:
            self.abort()
            raise
        return staging

    def commit(self, parts: Mapping[str, str], check: Callable[[], None] = lambda: None) -> None:
        """Publishes each staged file under its final name, the key. Other staged files are dropped.

        `check` may raise to call it off, up to the last moment at which the old output is whole.
        """

        def verify(folder: Location) -> None:
            self._verify(folder)
            check()

        try:
            self._commit.publish(parts, verify)
        finally:
            self.abort()

    def abort(self) -> None:
        """Drops what is staged. It is harmless at any time."""
        self._commit.discard()

    def _verify(self, folder: Location) -> None:
        """Raises unless `folder` is still as `check` saw it."""
        entry = stat(folder)
        if entry and not entry.is_folder:
            raise self._exists()
        children = children_if_any(folder)
        # A folder that the user has removed meanwhile has nothing left to protect.
        if Contents.of(children) not in (self._seen, Contents()):
            raise lost_race(self.location, "has meanwhile written")
        refuse_foreign(self.location, children)

    def _exists(self) -> FileExistsError:
        return FileExistsError(
            f"the output folder {self.location} already exists; choose another, "
            "or replace it with --overwrite (overwrite=True)"
        )

    def _refuse_inputs(self) -> None:
        folder = self._folder
        for source in self._inputs if self._overwrite else ():
            if lies_within(source, folder) or _is_read_with(folder, real(source)):
                raise UsageError(
                    f"the output folder {self.location} holds the job's input, which overwrite never "
                    f"replaces ({source}); choose another folder"
                )
        if self._overwrite and folder.is_local and lies_within(Location(os.getcwd()), folder):
            raise UsageError(f"overwrite never replaces the working folder, {folder}; name another")


def _is_read_with(folder: Location, source: Location) -> bool:
    return source.holds(folder) and not any(map(is_hidden, folder.path[len(source.path) :].split("/")))
