"""Small jobs over a folder, and what a reused run must share with a fresh one."""

from pathlib import Path

import mr_magics as mr
from mr_magics.core import counters


def words(key, line):
    for word in line.split():
        yield word, 1


def total(word, counts):
    yield word, sum(counts)


def count_words(folder="in", **options):
    return mr.from_(folder, **options).map_reduce(mapper=words, reducer=total)


def write_files(count, lines=20, folder="in"):
    """Gives their bytes."""
    Path(folder).mkdir(exist_ok=True)
    texts = {f"{n:02}.txt": f"fig w{n:02} plum\n" * lines for n in range(count)}
    return sum(Path(folder, name).write_bytes(text.encode()) for name, text in texts.items())


def answer(job):
    own = {name: n for name, n in job.counters.items() if name[0] not in counters.BUILT_IN_GROUPS}
    counts = [job.counters[name] for name in (*counters.RECORD_COUNTERS, counters.SKIPPED_RECORDS)]
    return repr(job.df.to_dict("split")), list(job.df.dtypes), own, counts, job.bad_records.values.tolist()


def reused(job):
    return job.counters["Bytes reused"]


def checked(pipeline, **options):
    job = pipeline.run(**options)
    assert answer(job) == answer(pipeline.run(reuse=False))
    return job
