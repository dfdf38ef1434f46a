"""An output folder that appears, or grows, whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence

from mr_magics.core.errors import UsageError
from mr_magics.storage.backends import store_of
from mr_magics.storage.commit.contents import Contents, NewSchema, lost_race
from mr_magics.storage.commit.local import LocalCommit, can_rename_into_place, recover
from mr_magics.storage.commit.marker import MarkerCommit
from mr_magics.storage.location import Location
from mr_magics.storage.tree import file_in_the_way, is_hidden, lies_within, real, stat


class OutputFolder:
    """`check`, then `begin`, then `commit` or `abort`, from any thread.

    Of two jobs that write one folder at once, one gets a `FileExistsError` from any of the first three,
    unless both append: those commit one after the other.
    """

    def __init__(
        self, location: Location, *, overwrite: bool, inputs: Sequence[Location], append: bool = False
    ) -> None:
        if overwrite and append:
            raise UsageError("overwrite replaces the output folder, and append adds to it; choose one")
        self.location = location
        self._folder = real(location)
        self._overwrite, self._append, self._inputs = overwrite, append, inputs
        self._marking = MarkerCommit(self._folder, append=append)
        self._commit: LocalCommit | MarkerCommit = self._marking
        self._seen: Contents | None = None

    def check(self) -> None:
        """Raises unless the folder may be written. Call it before any work."""
        folder, store = self._folder, store_of(self._folder)
        store.refuse_if_read_only(folder)
        if folder == folder.parent:
            raise UsageError(f"the output cannot be the root of {folder}; name a folder inside it")
        if not store.has_folders:
            store.prepare_folder(folder)  # which only looks for the bucket
        if file := file_in_the_way(folder):
            kind = FileExistsError if file == folder else NotADirectoryError
            raise kind(f"{file} is a file, and the output is a folder; choose another name")
        recover(folder)
        if folder.is_local and can_rename_into_place(folder) and not self._append:
            self._commit = LocalCommit(folder)
            self._commit.settle()
        self._marking.settle()
        seen = Contents.of(folder)
        if seen.exists:
            self._refuse_inputs()
            if not (self._overwrite or self._append):
                raise self._exists()
        seen.refuse_foreign(self.location)
        self._seen = seen

    def existing_parts(self) -> list[str]:
        """As `check` saw them, by their names within the folder."""
        return self._seen.parts if self._seen else []

    def stored_schema(self) -> bytes | None:
        return self._seen.stored_schema() if self._seen else None

    def begin(self) -> Location:
        """A private folder for the workers to write into. Raises if we lack a right that `commit` needs."""
        if self._seen is None:
            self.check()
        try:
            staging = self._commit.begin()
            self._verify(self._folder)
        except BaseException:
            self.abort()
            raise
        return staging

    def commit(
        self,
        parts: Mapping[str, str],
        check: Callable[[], None] = lambda: None,
        *,
        schema: NewSchema | None = None,
    ) -> None:
        """Publishes each staged file under its final name, the key. Other staged files are dropped.

        A final name may have `field=value/` folders. An append renumbers the parts to follow the folder's.
        `check` may raise to call it off, up to the last moment at which the old output is whole.
        """

        def verify(folder: Location) -> Contents:
            contents = self._verify(folder)
            check()
            return contents

        try:
            self._commit.publish(parts, schema, verify, check)
        finally:
            self.abort()

    def abort(self) -> None:
        """Drops what is staged. It is harmless at any time."""
        self._commit.discard()

    def _verify(self, folder: Location) -> Contents:
        """Raises unless `folder` is still as `check` saw it; an append only needs it to be an output."""
        entry = stat(folder)
        if entry and not entry.is_folder:
            raise self._exists()
        assert self._seen
        now = Contents.of(folder) if entry else Contents()
        # A folder that the user has removed meanwhile has nothing left to protect.
        if now.signature and now.signature != self._seen.signature and not self._append:
            raise lost_race(self.location, "has meanwhile written")
        if self._commit is not self._marking and now.is_busy and not self._seen.is_busy:
            raise lost_race(self.location)
        now.refuse_foreign(self.location)
        return now

    def _exists(self) -> FileExistsError:
        return FileExistsError(
            f"the output folder {self.location} already exists; choose another, "
            "replace it with --overwrite (overwrite=True), or add to it with --append"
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
