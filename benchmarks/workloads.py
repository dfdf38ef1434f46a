"""The five workloads: those in `MR_BENCH_DATA` if that is there, else our stand-ins."""

from __future__ import annotations

import importlib
import sys
from collections import Counter
from pathlib import Path
from types import ModuleType

from benchmarks.measure import DATA

NAMES = ("seed", "words", "weather", "weblog", "sessions")

IS_SHARED = DATA.is_dir()


def import_shared(name: str) -> ModuleType:
    """It leaves nothing in that folder."""
    sys.dont_write_bytecode = True
    sys.path.append(str(DATA))
    try:
        return importlib.import_module(name)
    finally:
        sys.dont_write_bytecode = False


module = import_shared("workloads") if IS_SHARED else importlib.import_module("benchmarks.stand_ins")
JOBS, input_for = module.JOBS, module.input_for


def text_files(folder: Path) -> list[str]:
    return sorted(str(path) for path in folder.glob("*.txt"))


def count_words(text: str) -> Counter[str]:
    """The plain loop's answer for the `words` job."""
    return Counter(word for word, _ in JOBS["words"][0](0, text))
