"""From the path that a user typed to a `Location`."""

from __future__ import annotations

import os
import posixpath
import re
from pathlib import Path
from urllib.parse import unquote

from mr_magics.core.errors import UsageError
from mr_magics.core.settings import Settings
from mr_magics.storage import urls
from mr_magics.storage.backends import store_of
from mr_magics.storage.location import Location

PathName = str | os.PathLike[str]

_FILE_URL = re.compile(r"file:(?://(?:localhost(?=/))?|(?=/))(?:/(?=[a-z]:/))?", re.IGNORECASE)


def locate(path: PathName, settings: Settings) -> Location:
    """A URL, a path under `~`, or else a path in `default_fs`."""
    text = _text(path)
    if settings.default_fs:
        inside = urls.path_on_default_server(text) if urls.is_url(text) else text
        if inside is not None and not _names_local_disk(inside):
            return _inside(locate_outside(settings.default_fs, settings), inside)
    return locate_outside(text, settings)


def locate_outside(path: PathName, settings: Settings) -> Location:
    """A URL or a path on the local disk, whatever `default_fs` is."""
    text = _text(path)
    if prefix := _FILE_URL.match(text):
        text = text[prefix.end() :]
        if not os.path.lexists(text):
            text = unquote(text)
    elif urls.is_url(text):
        return urls.parse_url(text, settings.storage_options)
    elif _names_local_disk(text):
        text = os.path.expanduser(text)
    absolute = os.path.abspath(os.path.join(settings.folder, re.sub(r"^//+", "/", text)))
    return Location(Path(absolute).as_posix())


def locate_new(path: PathName, settings: Settings) -> Location:
    """Like `locate`, for something that is about to be created."""
    location = locate(path, settings)
    store_of(location).refuse_if_read_only(location)
    if not settings.default_fs and location.is_local:
        refuse_new_top_folder(location)
    return location


def refuse_new_top_folder(location: Location) -> None:
    """A tutorial's `/wordcount` means HDFS, not the root of this machine's disk."""
    top = "/".join(location.path.split("/")[:2])
    if not os.path.lexists(top):
        raise UsageError(
            f"{top} would be a new top-level folder on this machine's disk; use a relative path, "
            "or keep such paths inside a folder with: %mr config default_fs=hdfs"
        )


def find_resource(name: PathName, settings: Settings) -> Location:
    """A script, jar or side file: beside the notebook, else in `default_fs`."""
    beside = None if _means_default_fs(name, settings) else locate_outside(name, settings)
    if beside and store_of(beside).stat(beside):
        return beside
    inside = locate(name, settings)
    if store_of(inside).stat(inside):
        return inside
    also = f" or {inside}" if beside and beside != inside else ""
    raise FileNotFoundError(f"there is no file {beside or inside}{also}")


def _means_default_fs(path: PathName, settings: Settings) -> bool:
    text = os.fspath(path)
    return bool(settings.default_fs) and urls.is_url(text) and urls.path_on_default_server(text) is not None


def _text(path: PathName) -> str:
    text = os.fspath(path)
    if not text.strip():
        raise UsageError("the path is empty; name a file or folder")
    return text


def _names_local_disk(text: str) -> bool:
    at_home = text == "~" or text.startswith(("~/", "~" + os.sep))
    return at_home or bool(_FILE_URL.match(text) or os.path.splitdrive(text)[0])


def _inside(root: Location, path: str) -> Location:
    relative = posixpath.normpath(path.replace(os.sep, "/").lstrip("/"))
    if relative.split("/")[0] == "..":
        raise UsageError(f"{path} leads out of default_fs ({root}); for a local file, give a file:// URL")
    return root if relative == "." else root / relative
