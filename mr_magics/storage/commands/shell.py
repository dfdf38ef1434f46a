"""What one command line shares: its settings, and the paths that have failed so far."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from mr_magics.core.settings import Settings
from mr_magics.storage.backends import store_of
from mr_magics.storage.commit.contents import SCHEMA
from mr_magics.storage.globs import Globber, Match, as_typed
from mr_magics.storage.location import Location
from mr_magics.storage.paths import locate, locate_outside
from mr_magics.storage.tree import stat
from mr_magics.storage.writer import DRAFT

Answer = TypeVar("Answer")

_REASONS: dict[type[OSError], str] = {
    FileNotFoundError: "No such file or directory",
    FileExistsError: "File exists",
    IsADirectoryError: "Is a directory",
    NotADirectoryError: "Is not a directory",
}


def path_error(kind: type[OSError], path: str, reason: str = "", *, advice: str = "") -> OSError:
    """In Hadoop's words. The advice is a note, which only `%hdfs` shows."""
    error = kind(f"`{path}': {reason or _REASONS[kind]}")
    if advice:
        error.add_note(advice)
    return error


def _in_hadoops_words(error: OSError, path: str) -> OSError:
    if not error.strerror:
        return error
    culprit = str(error.filename or path)
    return path_error(type(error), path if culprit.endswith((path, DRAFT)) else culprit, error.strerror)


class Shell:
    """As in Hadoop, a path that fails does not stop the later ones."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.errors: list[OSError] = []

    @contextmanager
    def attempt(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.errors.append(_in_hadoops_words(error, path))

    def locate(self, path: str, settings: Settings) -> Location:
        """The root of `default_fs` always exists."""
        location = locate(path, settings)
        if settings.default_fs and location == locate("/", settings) and not stat(location):
            store_of(location).make_folder(location)
        return location

    def glob(self, pattern: str, *, outside: bool = False, links: bool = True) -> list[Match]:
        """`outside` ignores `default_fs`, as the local side of `put` and `get` does.

        Without `links`, as for removing and moving, no link is entered, and a wildcard also matches an
        output's schema file, which `cat out/*` must pass over.
        """
        globber = Globber(self.settings, links=links, locate=locate_outside if outside else self.locate)
        passed_over = SCHEMA if links and ".schema" not in pattern else None
        return [match for match in globber.matches(pattern) if match.entry.name != passed_over]

    def expand(self, patterns: Iterable[str], *, outside: bool = False, links: bool = True) -> list[Match]:
        found = []
        for pattern in patterns:
            with self.attempt(as_typed(pattern)):
                if not (matches := self.glob(pattern, outside=outside, links=links)):
                    raise path_error(FileNotFoundError, as_typed(pattern))
                found += matches
        return found

    def each(self, matches: Iterable[Match], action: Callable[[Match], Answer]) -> list[Answer]:
        """The answers for those that did not fail."""
        answers = []
        for match in matches:
            with self.attempt(match.path):
                answers.append(action(match))
        return answers
