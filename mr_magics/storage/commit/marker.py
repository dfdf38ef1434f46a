"""Commit where the folder cannot be renamed into place: its files are moved in under a marker.

`_INCOMPLETE` warns readers, and keeps other jobs out. It holds its job's token and, for an append, what
undoes that. To write it, a job takes a turn: it writes a claim of its own, and goes on only if a listing then
shows no other claim. That needs no "create if absent" of the store.
"""

from __future__ import annotations

import json
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from mr_magics.storage.backends import store_of
from mr_magics.storage.commit.contents import (
    INCOMPLETE,
    INNER_STAGING,
    PASSING,
    SCHEMA,
    SUCCESS,
    Contents,
    NewSchema,
    lost_race,
    staging_beside,
)
from mr_magics.storage.location import Location, concurrently
from mr_magics.storage.owners import finish, is_alive, new_token
from mr_magics.storage.store import Entry
from mr_magics.storage.tree import Tree

LONGEST_COMMIT = 3600  # seconds after which another machine's marker counts as abandoned

_LONGEST_TURN = 300  # the same, for its claim
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 3.0
_MOST_VANISHINGS = 5


class _Marker(NamedTuple):
    token: str
    is_live: bool
    undo: dict[str, Any] | None


class MarkerCommit:
    """A job's staging folder holds `work` for the workers, and during the commit the `old` files."""

    def __init__(self, folder: Location, *, append: bool = False) -> None:
        self._folder, self._append, self._store = folder, append, store_of(folder)
        self._marker = folder / INCOMPLETE
        # On a disk, `LocalCommit` clears the usual name.
        self._home = staging_beside(folder, "adding" if folder.is_local else "staging")
        self._token = ""
        self._is_new = self._holds_old_parts = False

    @property
    def _work(self) -> Location:
        return self._home / self._token / "work"

    def settle(self) -> bool:
        """Undoes an append that was killed, and then returns True. Only an append waits for a living job."""
        marker = self._read_marker()
        if marker and marker.is_live and not self._append:
            raise lost_race(self._folder)
        if not marker or marker.is_live or not marker.undo:
            if (
                marker and marker.token and not marker.is_live and self._append
            ):  # if empty, it is being written
                raise self._incomplete()
            return False
        token = new_token()
        try:
            with self._turn(token, lambda: None):
                return True
        finally:
            finish(token)

    def begin(self) -> Location:
        """Stages beside the folder if we may write there, and else inside it."""
        self._token, self._is_new = new_token(), not self._store.stat(self._folder)
        try:
            try:
                self._stage()
            except OSError:
                if self._is_new and self._store.has_folders:  # making it takes the same right
                    raise
                self._remove_staging()
                self._home = self._folder / INNER_STAGING
                self._stage()
        except OSError as error:
            raise type(error)(f"the output folder {self._folder} cannot be written: {error}") from None
        return self._work

    def _stage(self) -> None:
        """Tries every right that the commit will need, before the work."""
        store, tried = self._store, self._work / "probe"
        if store.has_folders:
            for folder in (self._home, replace(self._work.parent, is_private=True), self._work):
                store.make_folder(folder)
        else:
            store.remove(Entry(tried, "file"))  # first, or a refusal would leave the probe behind
        if store.has_folders and self._is_new:
            tried.write(b"?")
            return
        probe = self._folder / f".probe-{self._token}"
        try:
            probe.write(b"?")
            store.transfer(probe, tried)
        finally:
            store.remove(Entry(probe, "file"))
        if self._is_new:  # Azure's hierarchical namespace keeps the folder of a file that has gone
            store.remove_if_empty(self._folder)

    def publish(
        self,
        parts: Mapping[str, str],
        schema: NewSchema | None,
        verify: Callable[[Location], Contents],
        check: Callable[[], None],
    ) -> None:
        staged = _files_in(self._work)
        if missing := [name for name in parts.values() if name not in staged]:
            raise FileNotFoundError(f"{self._work / missing[0]}: cannot publish: it is gone")
        existed, is_marked = self._store.stat(self._folder), False
        try:
            with self._turn(self._token, check) as was_whole:
                if self._append and not was_whole:
                    raise self._incomplete()
                old = verify(self._folder)
                named = old.numbered_on(parts) if self._append else parts
                new = {name: staged[at] for name, at in named.items()}
                before = old.stored_schema() if self._append else None
                if schema and (content := schema(before)) != before:
                    (self._work / SCHEMA).write(content)
                    new[SCHEMA] = Entry(self._work / SCHEMA, "file", len(content))
                undo = _undoing(old, new, before) if self._append else None
                is_marked = True
                self._mark(undo, is_new=was_whole)
            if undo:
                self._add(new)
            else:
                self._replace(old, new)
        except BaseException:
            if is_marked and was_whole and not self._holds_old_parts:
                self._roll_back()
            if not existed:
                self._store.remove_if_empty(self._folder)
            raise
        self._remove([INCOMPLETE])

    def discard(self) -> None:
        """Also removes what killed kernels on this machine had staged for this folder."""
        if not self._token:
            return
        try:
            if not self._holds_old_parts:
                self._remove_staging()
        finally:
            finish(self._token)  # only now, or another job would remove the same files beside us

    def _remove_staging(self) -> None:
        with suppress(OSError):  # a hidden leftover must not fail the job; the next one removes it
            for entry in self._store.children(self._home):
                # While the folder is incomplete, a dead job may hold the only copy of the old parts.
                is_waste = is_alive(entry.name) is False and not self._store.stat(self._marker)
                if is_waste or entry.name == self._token:
                    with suppress(OSError):  # its own job may have removed it since the listing
                        self._store.remove(entry)
            self._store.remove_if_empty(self._home)
            if self._is_new and self._home.parent == self._folder:
                self._store.remove_if_empty(self._folder)

    # The marker

    @contextmanager
    def _turn(self, token: str, check: Callable[[], None]) -> Iterator[bool]:
        """No other job is committing, or may start to. False if one died while it replaced the output."""
        claim, pause = f".claim-{token}", _FIRST_PAUSE
        while True:
            try:
                if self._is_only_claim(claim):
                    marker = self._read_marker()
                    if not (marker and marker.is_live):
                        if marker and marker.undo:
                            self._undo(marker.undo)
                        yield not marker or bool(marker.undo)
                        return
                    if not self._append:
                        raise lost_race(self._folder)
            finally:
                self._remove([claim])
            check()
            time.sleep(random.SystemRandom().uniform(0, pause))  # the user's generator must not move
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _is_only_claim(self, claim: str) -> bool:
        for tries_left in reversed(range(_MOST_VANISHINGS)):
            try:
                if self._store.has_folders:
                    self._store.make_folder(self._folder)
                (self._folder / claim).write(b"")
                break
            except FileNotFoundError:  # a job that failed has just removed the empty folder
                if not tries_left:
                    raise
        passing = {at.name: at for at in self._store.children(self._folder) if PASSING.fullmatch(at.name)}
        if not (own := passing.pop(claim, None)):  # the store's listings lag; its "create if absent" must do
            return not any(name.startswith(".claim-") for name in passing)
        dead = [
            name
            for name, entry in passing.items()
            if not _lives(name.split("-", 1)[1], (own.modified or 0) - (entry.modified or 0), _LONGEST_TURN)
        ]
        self._remove(dead)
        return not any(name.startswith(".claim-") for name in passing.keys() - dead)

    def _read_marker(self) -> _Marker | None:
        with suppress(FileNotFoundError):
            if entry := self._store.stat(self._marker):
                token, _, rest = (
                    self._marker.read_range(0, entry.size).decode(errors="replace").partition("\n")
                )
                undo = None
                with suppress(ValueError):
                    undo = json.loads(rest)
                is_live = _lives(token, time.time() - (entry.modified or 0), LONGEST_COMMIT)
                return _Marker(token, is_live, undo)
        return None

    def _mark(self, undo: dict[str, Any] | None, *, is_new: bool) -> None:
        text = f"{self._token}\n{json.dumps(undo)}" if undo else self._token
        try:
            self._marker.write(text.encode(), "xb" if is_new else "wb")
        except FileExistsError:
            raise lost_race(self._folder) from None
        except OSError:
            if not is_new:  # a write that falls short removes its file, but the folder is still incomplete
                self._marker.write(b"")
            raise

    def _roll_back(self) -> None:
        marker = self._read_marker()
        if marker and marker.token == self._token and marker.undo:
            self._undo(marker.undo)
        elif marker and marker.token in (self._token, ""):
            self._remove([INCOMPLETE])

    def _incomplete(self) -> FileExistsError:
        return FileExistsError(
            f"{self._folder} is incomplete (it holds {INCOMPLETE}): a job died while it replaced the output; "
            "run that job again with overwrite, and then append"
        )

    # The files

    def _add(self, new: Mapping[str, Entry]) -> None:
        self._remove([SUCCESS])
        self._move_all(new, self._folder)
        (self._folder / SUCCESS).write(b"")
        marker = self._read_marker()
        if not marker or marker.token != self._token:
            raise lost_race(self._folder, "took this one for dead, and has undone its append to")

    def _undo(self, undo: dict[str, Any]) -> None:
        self._remove(undo["added"])
        self._remove_empty(_folders_of(undo["added"]))
        for name, content in undo["replaced"].items():
            (self._folder / name).write(content.encode("latin-1"))
        self._remove([INCOMPLETE])

    def _replace(self, contents: Contents, new: Mapping[str, Entry]) -> None:
        """The old files are saved first, and put back if anything fails."""
        old = {name: entry for name, entry in contents.files.items() if name != INCOMPLETE}
        saved = self._work.parent / "old"
        try:
            self._holds_old_parts = True
            self._move_all(old, saved)
            self._remove([SUCCESS])
            self._move_all(new, self._folder)
            if not self._store.has_folders:  # where they were copied, not moved
                self._remove(old.keys() - new.keys() - {SUCCESS})
            (self._folder / SUCCESS).write(b"")
        except BaseException:
            self._remove({*new, SUCCESS} - old.keys())
            copies = _files_in(saved).items()
            whole = {name: copy for name, copy in copies if name in old and copy.size == old[name].size}
            self._move_all(whole, self._folder)
            self._remove_empty(_folders_of(new) - set(contents.partitions))
            self._holds_old_parts = False
            raise
        self._holds_old_parts = False
        self._remove_empty(set(contents.partitions) - _folders_of(new))

    def _move_all(self, files: Mapping[str, Entry], target: Location) -> None:
        """Raises unless each has arrived whole."""
        if not files:
            return
        if self._store.has_folders:
            self._store.make_folder(target)
            concurrently(self._store.make_folder, [target / name for name in sorted(_folders_of(files))])
        concurrently(lambda name: self._store.transfer(files[name].location, target / name), files)
        arrived = _files_in(target)
        for name, sent in files.items():
            copy = arrived.get(name)
            if not copy or (copy.size != sent.size and not sent.is_folder):
                raise OSError(f"{target / name}: cannot write: {self._store.lost_bytes(copy, sent.size)}")

    def _remove(self, names: Iterable[str]) -> None:
        concurrently(lambda name: self._store.remove(Entry(self._folder / name, "file")), names)

    def _remove_empty(self, folders: Iterable[str]) -> None:
        for name in sorted(folders, reverse=True):
            with suppress(OSError):
                self._store.remove_if_empty(self._folder / name)


def _lives(token: str, age: float, longest: float) -> bool:
    alive = is_alive(token)
    return age < longest if alive is None else alive


def _undoing(old: Contents, new: Mapping[str, Entry], schema: bytes | None) -> dict[str, Any]:
    replaced = {SCHEMA: schema.decode("latin-1")} if SCHEMA in new and schema is not None else {}
    replaced |= {SUCCESS: ""} if SUCCESS in old.files else {}
    return {"added": [name for name in (*new, SUCCESS) if name not in replaced], "replaced": replaced}


def _files_in(folder: Location) -> dict[str, Entry]:
    """Everything below it, by relative name, except what jobs are staging there."""
    tree, found = Tree(), {}

    def add(at: Location, prefix: str) -> None:
        for entry in tree.children(at):
            found[prefix + entry.name] = entry
            if entry.is_folder and not entry.is_link and entry.name != INNER_STAGING:
                tree.fetch(folder)
                add(entry.location, f"{prefix}{entry.name}/")

    with suppress(FileNotFoundError):
        add(folder, "")
    return found


def _folders_of(names: Iterable[str]) -> set[str]:
    """
    >>> sorted(_folders_of(["a=1/b=2/part-00000", "part-00000"]))
    ['a=1', 'a=1/b=2']
    """
    return {name[:end] for name in names for end, letter in enumerate(name) if letter == "/"}


def undo_killed_append(folder: Location) -> bool:
    """For a reader that meets the marker. True if the folder is whole again."""
    with suppress(OSError):  # a job is at work, or we may only read
        return MarkerCommit(folder).settle()
    return False
