"""What scratch on a store costs against the local disk: `python -m benchmarks.scratch [URL]`.

A URL is reached with the store's usual credentials. Without one, moto's S3 server is started on loopback;
it has no latency, but is slow with bytes, and takes its CPU from the workers.
"""

from __future__ import annotations

import os
import random
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import mr_magics as mr
from benchmarks import workloads
from benchmarks.measure import Targets, best_of, made_once, print_table, same
from mr_magics.magics.hdfs.command import run_hdfs

_LINES = 2_000_000


def fill_with_distinct_keys(folder: Path) -> None:
    chance = random.Random(0)
    with open(folder / "pairs.txt", "w") as file:
        file.writelines(f"{chance.randbytes(8).hex()} {chance.randbytes(40).hex()}\n" for _ in range(_LINES))


def pairs(offset: int, line: str) -> Iterator[tuple[str, str]]:
    key, value = line.split()
    yield key, value


def few(key: str, values: list[str]) -> Iterator[tuple[str, str]]:
    for value in values:
        if value.startswith("00"):
            yield key, value


@contextmanager
def moto() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while not _listens(port):
                if server.poll() is not None:
                    raise SystemExit("moto did not start; install the extra `bench`, or give a URL")
                time.sleep(0.1)
            keys = {"key": "bench-key", "secret": "bench-secret", "endpoint_url": f"http://127.0.0.1:{port}"}
            mr.configure(storage_options={"s3": {**keys, "config_kwargs": {"retries": {"max_attempts": 0}}}})
            run_hdfs(["mkdir", "s3://scratch"])
            yield "s3://scratch"
        finally:
            server.kill()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def main(url: str | None = None) -> None:
    Targets()
    mapper, reducer, _ = workloads.JOBS["words"]
    jobs = {
        "word count": mr.from_(workloads.input_for("words")).map_reduce(mapper=mapper, reducer=reducer),
        "distinct keys": mr.from_(made_once("distinct-keys", fill_with_distinct_keys)).map_reduce(
            mapper=pairs, reducer=few
        ),
    }
    rows = []
    with nullcontext(url) if url else moto() as store:
        for name, pipeline in jobs.items():
            seconds, answers = [], []
            for scratch in (None, store):
                mr.configure(scratch=scratch)
                least, frame = best_of(3, lambda pipeline=pipeline: pipeline.run().df)
                seconds.append(least)
                answers.append(frame.values.tolist())
            same(name, *answers)
            shuffled = mr.last_job().counters["Map output materialized bytes"] / 1e6
            rows.append([name, shuffled, *seconds, seconds[1] / seconds[0]])
    print_table(["Job", "MB shuffled", "Disk, s", "Store, s", "Store ÷ disk"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
