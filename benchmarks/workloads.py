"""The five workloads: those in ../shared/bench if that is there, else our stand-ins."""

from __future__ import annotations

import importlib
import sys
from collections import Counter
from pathlib import Path

from benchmarks.measure import SHARED

NAMES = ("seed", "words", "weather", "weblog", "sessions")

if (SHARED / "bench").is_dir():
    sys.dont_write_bytecode = True
    sys.path.append(str(SHARED / "bench"))
    module = importlib.import_module("workloads")
    sys.dont_write_bytecode = False
else:
    module = importlib.import_module("benchmarks.stand_ins")

JOBS, input_for = module.JOBS, module.input_for


def text_files(folder: Path) -> list[str]:
    return sorted(str(path) for path in folder.glob("*.txt"))


def count_words(text: str) -> Counter[str]:
    """The plain loop's answer for the `words` job."""
    return Counter(word for word, _ in JOBS["words"][0](0, text))
