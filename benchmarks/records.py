"""Random inputs for the sort, join and memory benchmarks."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from benchmarks.measure import made_once

RECORD_BYTES, KEY_BYTES = 100, 10
_RECORDS_IN_A_FILE = 1_000_000


def sort_records(count: int) -> Path:
    """Lines of 100 bytes: random letters, of which the first ten are the key."""

    def fill(folder: Path) -> None:
        for part, start in enumerate(range(0, count, _RECORDS_IN_A_FILE)):
            shape = min(_RECORDS_IN_A_FILE, count - start), RECORD_BYTES
            letters = np.random.default_rng(part).integers(ord("a"), ord("z") + 1, shape, dtype=np.uint8)
            letters[:, -1] = ord("\n")
            (folder / f"{part:03}.txt").write_bytes(letters.tobytes())

    return made_once(f"records-{count}", fill)


def join_side(name: str, count: int, seed: int) -> Path:
    """Lines of `id TAB text`. Ids are drawn from `count` values, so some repeat and some are missing."""

    def fill(folder: Path) -> None:
        for part, ids in enumerate(np.split(np.random.default_rng(seed).integers(count, size=count), 4)):
            lines = (f"{id_}\t{name} {part} {row}\n" for row, id_ in enumerate(ids.tolist()))
            (folder / f"{part}.txt").write_text("".join(lines))

    return made_once(f"{name}-{count}", fill)
