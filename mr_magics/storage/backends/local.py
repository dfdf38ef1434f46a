"""The local disk."""

from __future__ import annotations

import errno
import functools
import os
import shutil
import stat
import sys
from contextlib import suppress
from typing import IO

from mr_magics.storage.location import Location
from mr_magics.storage.store import Entry, Kind, Listings, Store


class LocalStore(Store):
    def stat(self, location: Location) -> Entry | None:
        try:
            status = os.lstat(location.path)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EINVAL):
                return None
            raise
        is_link = stat.S_ISLNK(status.st_mode)
        if is_link and os.path.exists(location.path):
            status = os.stat(location.path)
        return entry_of(location, status, is_link)

    def children(self, folder: Location) -> list[Entry]:
        entries = (self.stat(folder / name) for name in sorted(os.listdir(folder.path)))
        return [entry for entry in entries if entry]

    def listings(self, folder: Location) -> Listings:
        return {}

    def space(self, location: Location) -> tuple[int, int, int]:
        return shutil.disk_usage(location.path)

    def open(self, location: Location, mode: str, like: Entry | None = None) -> IO[bytes]:
        stream = open(location.path, mode)  # noqa: SIM115
        if like and like.permissions is not None:
            with suppress(OSError):  # not every disk has permissions
                os.chmod(location.path, like.permissions)
        return stream

    def read_tagged(self, location: Location, start: int, end: int) -> tuple[bytes, str]:
        return location.read_range(start, end), ""

    def make_folder(self, folder: Location) -> None:
        os.makedirs(folder.path, 0o700 if folder.is_private else 0o777, exist_ok=True)

    def rename(self, source: Entry, target: Location, *, overwrite: bool = False) -> None:
        if overwrite and not source.is_folder:
            os.replace(source.location.path, target.path)
        elif source.kind == "file" and not source.is_link and _linked(source.location.path, target.path):
            os.unlink(source.location.path)
        elif os.path.lexists(target.path):
            raise FileExistsError(errno.EEXIST, "File exists", target.path)
        else:
            os.rename(source.location.path, target.path)

    def trash(self, entry: Entry) -> bool:
        from send2trash import send2trash

        if not entry.is_link:
            send2trash(os.path.normpath(entry.location.path))
        return not entry.is_link

    def remove(self, entry: Entry) -> None:
        if entry.is_folder and not entry.is_link:
            shutil.rmtree(entry.location.path)
        else:
            with suppress(FileNotFoundError):
                os.unlink(entry.location.path)

    def remove_if_empty(self, folder: Location) -> None:
        with suppress(OSError):
            os.rmdir(folder.path)


def entry_of(location: Location, status: os.stat_result, is_link: bool = False) -> Entry:
    owner, group = _names(status.st_uid, status.st_gid)
    return Entry(
        location,
        _KINDS.get(stat.S_IFMT(status.st_mode), "special"),
        status.st_size,
        status.st_mtime,
        stat.S_IMODE(status.st_mode),
        owner,
        group,
        is_link=is_link,
        version=str(status.st_ino),
        changed=None if sys.platform == "win32" else status.st_ctime,
        may_grow=True,
    )


def _linked(source: str, target: str) -> bool:
    """Unlike a rename, a hard link never replaces its target; but not every disk has them."""
    try:
        os.link(source, target)
    except OSError:
        return False
    return True


_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}


@functools.cache
def _names(user: int, group: int) -> tuple[str, str]:
    if sys.platform == "win32":
        return "", ""
    import grp
    import pwd

    try:
        return pwd.getpwuid(user).pw_name, grp.getgrgid(group).gr_name
    except KeyError:
        return str(user), str(group)
