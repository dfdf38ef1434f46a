"""Word count of 1 GB and 10 GB in many files, with default settings: `python -m benchmarks.scale`.

The text is the first file of the `words` workload, cut into pieces and repeated.
"""

from __future__ import annotations

import os
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

import mr_magics as mr
from benchmarks import workloads
from benchmarks.measure import PeakMemory, Targets, best_of, made_once, print_table, same

GB = 10**9
CASES = {  # bytes, files, and whether the system may have them in its cache
    "1 GB in 8 files": (GB, 8, True),
    "1 GB in 27,000 files": (GB, 27_000, True),
    "1 GB in 2,700 files, from disk": (GB, 2700, False),
    "10 GB in 27,000 files, from disk": (10 * GB, 27_000, False),
}
_PIECE = GB // 27_000


def pieces() -> list[bytes]:
    """Whole lines, 37 kB at a time."""
    text = Path(workloads.text_files(workloads.input_for("words"))[0]).read_bytes()
    ends = [text.index(b"\n", end) + 1 for end in range(_PIECE, len(text) - _PIECE, _PIECE)]
    return [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def library(size: int, files: int, texts: list[bytes]) -> tuple[Path, Counter[str]]:
    """The folder, and the plain loop's answer for it."""
    count = size // _PIECE // files

    def fill(folder: Path) -> None:
        endless = cycle(texts)
        for number in range(files):
            shelf = folder / f"{number // 100:03}"
            shelf.mkdir(exist_ok=True)
            (shelf / f"{number:05}.txt").write_bytes(b"".join(islice(endless, count)))

    answer: Counter[str] = Counter()
    for piece, times in Counter(n % len(texts) for n in range(count * files)).items():
        answer.update({word: n * times for word, n in workloads.count_words(texts[piece].decode()).items()})
    return made_once(f"library-{size}-{files}", fill), answer


def drop_from_cache(folder: Path) -> None:
    os.sync()
    for path in folder.rglob("*.txt"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    targets, texts, seconds, rows = Targets(), pieces(), {}, []
    mapper, reducer, _ = workloads.JOBS["words"]
    mr.from_records(range(8), split_size=1).run()
    for name, (size, files, is_cached) in CASES.items():
        folder, answer = library(size, files, texts)
        if not is_cached:
            drop_from_cache(folder)
        with PeakMemory() as peak:
            pipeline = mr.from_(folder).map_reduce(mapper=mapper, reducer=reducer)
            seconds[name], job = best_of(2 if is_cached else 1, pipeline.run)
        same(name, dict(zip(job.df["key"], job.df["value"], strict=True)), dict(answer))
        rows.append(
            [name, f"{answer.total():,}", seconds[name], round(peak.worker / 1e6), round(peak.kernel / 1e6)]
        )
    print_table(["Input", "Words", "Seconds", "Peak MB of a worker", "Peak MB of the kernel"], rows)
    few, many, tenth, large = seconds.values()
    targets.at_most("27,000 files, times the same bytes in 8", many / few, 1.5)
    targets.at_most("10 GB, times 1 GB in files of the same size", large / tenth, 11)
    targets.finish()


if __name__ == "__main__":
    main()
