"""mkdir and touchz, and where any command may create something."""

from __future__ import annotations

from mr_magics.storage.backends import store_of
from mr_magics.storage.commands.shell import Shell, path_error
from mr_magics.storage.globs import as_typed
from mr_magics.storage.location import Location
from mr_magics.storage.paths import locate_new
from mr_magics.storage.tree import file_in_the_way, stat
from mr_magics.storage.writer import AtomicWriter


def mkdir(shell: Shell, paths: list[str], *, exist_ok: bool) -> None:
    """Always creates parents, as Hadoop 1 did; and, as no other command does, a bucket or container."""
    for path, folder in _new(shell, paths):
        with shell.attempt(path):
            existing = stat(folder)
            if existing and not existing.is_folder:
                raise path_error(NotADirectoryError, path)
            if existing and not exist_ok:
                raise path_error(FileExistsError, path, advice="add -p to accept that")
            if not existing:
                _refuse_file_as_parent(folder)
                store_of(folder).make_root(folder)
                store_of(folder).make_folder(folder)


def touchz(shell: Shell, paths: list[str]) -> None:
    for path, file in _new(shell, paths):
        with shell.attempt(path):
            existing = stat(file)
            if existing and existing.is_folder:
                raise path_error(IsADirectoryError, path)
            if existing and (existing.size or existing.kind != "file"):
                raise path_error(FileExistsError, path, "Not a zero-length file")
            ready_parent(path, file, create=False)
            AtomicWriter(file, overwrite=bool(existing), parents=False).commit()


def ready_parent(path: str, target: Location, *, create: bool) -> None:
    """Where folders are real, a missing parent is an error unless `create`."""
    store, parent = store_of(target), stat(target.parent)
    if parent and parent.is_folder:
        return
    _refuse_file_as_parent(target)
    if store.has_folders and not create:
        reason = f"No such file or directory: `{_uri(target)}'"
        raise path_error(FileNotFoundError, path, reason, advice="create its folder with mkdir")
    store.prepare_folder(target.parent)


def _new(shell: Shell, paths: list[str]) -> list[tuple[str, Location]]:
    return [(as_typed(path), locate_new(path, shell.settings)) for path in paths]


def _refuse_file_as_parent(target: Location) -> None:
    if file := file_in_the_way(target.parent):
        raise NotADirectoryError(f"Parent path is not a directory: {_uri(file)}")


def _uri(location: Location) -> str:
    return f"file:{location}" if location.is_local else str(location)
