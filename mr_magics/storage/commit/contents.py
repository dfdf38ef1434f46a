"""What an output folder holds."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from mr_magics.core.text import first_few
from mr_magics.storage.location import Location
from mr_magics.storage.owners import TOKEN
from mr_magics.storage.store import Entry
from mr_magics.storage.tree import Tree, is_litter, stat

SUCCESS = "_SUCCESS"
INCOMPLETE = "_INCOMPLETE"
SCHEMA = ".schema.json"
INNER_STAGING = ".staging"
PASSING = re.compile(rf"\.(claim|probe)-(?P<token>{TOKEN})")
"""Files that a job puts into the folder for a moment."""

NewSchema = Callable[[bytes | None], bytes]
"""From the stored schema of the parts that stay, if there is one, to the schema to store. It may refuse."""

# Strict, so that a user's own part-1.txt or part-00000.bak is never taken for output.
_PART = r"part-([mr]-)?(?P<number>\d{5,})(\.(jsonl|parquet|csv|tsv))?(\.(gz|bz2|xz|zst|deflate))?"
_OURS = re.compile(rf"\.?({_PART}|{SUCCESS})(\.crc)?|{INCOMPLETE}(\.takeover)?|{re.escape(SCHEMA)}")
_CHECKPOINTS = ".ipynb_checkpoints"  # JupyterLab adds it when a part is opened


@dataclass
class Contents:
    """One look into a folder and its partitions. Names are relative to it, as `year=2024/part-00000`."""

    exists: bool = False  # and is more than another job's work in progress
    files: dict[str, Entry] = field(default_factory=dict)
    partitions: list[str] = field(default_factory=list)
    foreign: list[str] = field(default_factory=list)  # what no job wrote
    is_busy: bool = False  # a job is committing, or died doing so

    @classmethod
    def of(cls, folder: Location) -> Contents:
        found, tree = cls(), Tree()
        with suppress(FileNotFoundError):
            if stat(folder):
                children = tree.children(folder)
                lasting = [
                    at for at in children if at.name != INNER_STAGING and not PASSING.fullmatch(at.name)
                ]
                # On an object store, another job's probe alone may have made it seem to exist.
                found.exists = bool(
                    lasting or (not children and stat(folder) and not Tree().children(folder))
                )
                found.is_busy = any(at.name.startswith((".claim-", INCOMPLETE)) for at in children)
                if any(map(_is_partition, lasting)):
                    tree.fetch(folder)
                found._add(lasting, "", tree)
        return found

    def _add(self, entries: list[Entry], prefix: str, tree: Tree) -> None:
        for entry in entries:
            name = prefix + entry.name
            if _is_partition(entry):
                self.partitions.append(name)
                with suppress(FileNotFoundError):
                    self._add(tree.children(entry.location), f"{name}/", tree)
                continue
            if not entry.is_folder:
                self.files[name] = entry
            if not _is_ours(entry, tree):
                self.foreign.append(name)

    @property
    def parts(self) -> list[str]:
        return [name for name, entry in self.files.items() if re.fullmatch(_PART, entry.name)]

    @property
    def signature(self) -> frozenset[tuple[str, int, float | None, str]]:
        """Equal to an earlier look's exactly when no other job has committed since."""
        output = {name: self.files[name] for name in (*self.parts, SUCCESS) if name in self.files}
        return frozenset((name, entry.size, entry.modified, entry.version) for name, entry in output.items())

    def stored_schema(self) -> bytes | None:
        with suppress(FileNotFoundError):
            if SCHEMA in self.files:
                return self.files[SCHEMA].location.read()
        return None

    def numbered_on(self, parts: Mapping[str, str]) -> dict[str, str]:
        """The new parts, with numbers that follow the folder's highest."""
        first = max((int(_number(name)[1]) for name in self.parts), default=-1) + 1
        renamed = {}
        for name, staged in parts.items():
            before, number, after = _number(name)
            renamed[f"{before}{int(number) + first:05}{after}"] = staged
        return renamed

    def refuse_foreign(self, folder: Location) -> None:
        if self.foreign:
            raise FileExistsError(
                f"{folder} holds {first_few(list(map(repr, self.foreign)), 1)}, which no job wrote, and "
                "overwrite and append are only for folders of part files and markers; choose another folder, "
                "or remove this one yourself"
            )


def _number(part: str) -> tuple[str, str, str]:
    """
    >>> _number("day=20240101/part-00007.csv")
    ('day=20240101/part-', '00007', '.csv')
    """
    found = re.search(rf"{_PART}$", part)
    assert found
    return part[: found.start("number")], found["number"], part[found.end("number") :]


def _is_partition(entry: Entry) -> bool:
    return entry.is_folder and not entry.is_link and "=" in entry.name[1:]


def _is_ours(entry: Entry, tree: Tree) -> bool:
    if entry.is_link:
        return False
    if entry.is_folder:
        return entry.name == _CHECKPOINTS and all(
            _OURS.fullmatch(copy.name.replace("-checkpoint", "")) for copy in tree.children(entry.location)
        )
    return bool(_OURS.fullmatch(entry.name)) or is_litter(entry.name)


def staging_beside(folder: Location, suffix: str = "staging") -> Location:
    """Hidden, so that a job which reads the parent skips it."""
    return folder.parent / f".{folder.name}.{suffix}"


def lost_race(folder: Location, doing: str = "is writing") -> FileExistsError:
    return FileExistsError(f"another job {doing} the output folder {folder}; choose another folder")
