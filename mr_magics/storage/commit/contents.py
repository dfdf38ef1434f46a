"""What an output folder holds."""

from __future__ import annotations

import re
from dataclasses import dataclass

from mr_magics.core.text import first_few
from mr_magics.storage.backends import store_of
from mr_magics.storage.location import Location
from mr_magics.storage.store import Entry

SUCCESS = "_SUCCESS"
INCOMPLETE = "_INCOMPLETE"

# Strict, so that a user's own part-1.txt or part-00000.bak is never taken for output.
_PART = r"part-([mr]-)?\d{5,}(\.jsonl|\.parquet)?(\.(gz|bz2|xz|zst|deflate))?"
_OURS = re.compile(rf"\.?({_PART}|{SUCCESS})(\.crc)?|{INCOMPLETE}(\.takeover)?|\.DS_Store")
_CHECKPOINTS = ".ipynb_checkpoints"  # JupyterLab adds it when a part is opened


@dataclass(frozen=True)
class Contents:
    """Equal to an earlier look exactly when no other job has committed since."""

    files: frozenset[tuple[str, int, float | None, str]] = frozenset()

    @classmethod
    def of(cls, children: list[Entry]) -> Contents:
        output = (entry for entry in children if entry.name.startswith(("part-", SUCCESS)))
        return cls(frozenset((entry.name, entry.size, entry.modified, entry.version) for entry in output))


def children_if_any(folder: Location) -> list[Entry]:
    store = store_of(folder)
    return store.children(folder) if store.stat(folder) else []


def refuse_foreign(folder: Location, children: list[Entry]) -> None:
    if foreign := [entry.name for entry in children if not _is_ours(entry)]:
        names = first_few(list(map(repr, foreign)), 1)
        raise FileExistsError(
            f"{folder} holds {names}, which no job wrote, and overwrite replaces only part "
            "files and markers; choose another folder, or remove this one yourself"
        )


def _is_ours(entry: Entry) -> bool:
    if entry.is_link:
        return False
    if entry.is_folder:
        return entry.name == _CHECKPOINTS and all(
            _OURS.fullmatch(copy.name.replace("-checkpoint", "")) for copy in children_if_any(entry.location)
        )
    return bool(_OURS.fullmatch(entry.name))


def staging_beside(folder: Location) -> Location:
    """Hidden, so that a job which reads the parent skips it."""
    return folder.parent / f".{folder.name}.staging"


def lost_race(folder: Location, doing: str = "is writing") -> FileExistsError:
    return FileExistsError(f"another job {doing} the output folder {folder}; choose another folder")
