"""Timing, memory sampling and reporting, for every benchmark."""

from __future__ import annotations

import json
import os
import platform
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import psutil

T = TypeVar("T")
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("MR_BENCH_DATA") or ROOT.parent / "shared" / "data")
INPUTS = Path(os.environ.get("MR_BENCH_INPUTS") or Path(tempfile.gettempdir(), "mr-magics-benchmarks"))
_SHORT_SECONDS, _LONG_SECONDS, _MOST_RUNS = 3, 30, 5


def best_of(runs: int, call: Callable[[], T]) -> tuple[float, T]:
    """The least time, and the last answer. Short runs vary more, so there are more; a long one is enough."""
    times: list[float] = []
    while True:
        started = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - started)
        wanted = max(runs, _MOST_RUNS) if runs > 1 and min(times) < _SHORT_SECONDS else runs
        if len(times) >= wanted or times[-1] > _LONG_SECONDS:
            return min(times), answer
        del answer


def made_once(name: str, fill: Callable[[Path], None]) -> Path:
    folder = INPUTS / name
    if not (folder / "_SUCCESS").exists():
        folder.mkdir(parents=True, exist_ok=True)
        fill(folder)
        (folder / "_SUCCESS").touch()
    return folder


def in_new_process(module: str, *arguments: str) -> Any:
    """Runs a module that prints JSON as its last line, so that no engine inherits another's heap."""
    command = [sys.executable, "-m", module, *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


@dataclass
class PeakMemory:
    """The greatest resident bytes of this process and of any one child, sampled 50 times a second."""

    kernel: int = 0
    worker: int = 0

    def __enter__(self) -> PeakMemory:
        self._done = threading.Event()
        threading.Thread(target=self._sample, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()

    def _sample(self) -> None:
        own = psutil.Process()
        workers = own.children()
        while not self._done.wait(0.02):
            self.kernel = max(self.kernel, own.memory_info().rss)
            self.worker = max([self.worker, *(w.memory_info().rss for w in workers if w.is_running())])


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row), "|")
    print(flush=True)


class Targets:
    """Prints each verdict, and ends the run with status 1 if any is missed."""

    def __init__(self) -> None:
        self._missed = False
        print(f"{CORES} cores, {platform.machine()}, Python {platform.python_version()}\n", flush=True)

    def at_least(self, what: str, value: float, target: float) -> None:
        self._verdict(f"{what}: {value:.2f}, target at least {target:g}", value >= target)

    def at_most(self, what: str, value: float, target: float) -> None:
        self._verdict(f"{what}: {value:.2f}, target at most {target:g}", value <= target)

    def finish(self) -> None:
        raise SystemExit(self._missed)

    def _verdict(self, text: str, met: bool) -> None:
        self._missed |= not met
        print("met   " if met else "MISSED", text, flush=True)


def same(what: str, *answers: object) -> None:
    if any(answer != answers[0] for answer in answers):
        raise SystemExit(f"the answers for {what} differ: {str(answers)[:1000]}")
