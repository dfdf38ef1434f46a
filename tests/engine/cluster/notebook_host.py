"""What the notebook's host runs in `test_several_hosts`. Input, scratch and output are on the store."""

import hashlib
import json
import os
import re
import socket
import subprocess
import sys
import time

import s3fs
from distributed import Client

import mr_magics as mr
from mr_magics.magics.hdfs.command import run_hdfs

HADOOPS_WORD_COUNT = "da79ccf6f7910f72f51a32a59a25f2b1ec74afbf1c450644c0831d1f11ecd7d6"
FIRST_STEPS = "data/scratch/*/step-1-*/part-*"
hub, options, books = sys.argv[1], json.loads(sys.argv[2]), sys.argv[3]


def store():
    return s3fs.S3FileSystem(**options["s3"], use_listings_cache=False)


def words(key, line):
    for word in re.findall("[a-zA-Z]+", line):
        yield word.lower(), 1


def total(word, counts):
    yield word, sum(counts)


def initial(word, count):
    yield word[0], (word, count)


def wreaks_havoc(letter, pairs):
    """One worker pulls its cable. The one that takes over its task deletes the parts that are finished."""
    if socket.gethostname() == "worker-3":  # a name that only its own namespace has
        store().touch(f"data/cut-at-{letter}")
        subprocess.run(["ip", "link", "set", "eth0", "down"], check=True)
        time.sleep(600)
    elif store().exists(f"data/cut-at-{letter}"):
        store().rm([f"data/cut-at-{letter}", *set(store().glob(FIRST_STEPS)) - of_earlier_jobs])
    yield from pairs


def workers_of(job):
    return {at.worker for step in job.snapshot.steps for phase in step.phases for at in phase.attempts}


with Client(f"tcp://{hub}:8786", set_as_default=False) as client:
    client.wait_for_workers(3, timeout=120)
    open("only-here", "w").close()
    assert not any(client.run(os.path.exists, os.path.abspath("only-here")).values())
    while socket.socket().connect_ex((hub, 9000)):
        time.sleep(0.1)
    mr.configure(
        scheduler=client, storage_options=options, default_fs="s3://data", scratch="s3://data/scratch"
    )
    run_hdfs(["mkdir", "s3://data"])
    run_hdfs(["put", books, "/books"])

    step = mr.Step(schema="word, count:long", mapper=words, reducer=total)
    counts = mr.from_("/books", split_size="400KB").map_reduce(step).to("/counts")
    assert hashlib.sha256(store().cat_file("data/counts/part-00000")).hexdigest() == HADOOPS_WORD_COUNT
    assert workers_of(counts) == {"worker-1", "worker-2", "worker-3"}
    expected = dict(counts.df.values.tolist())
    print("counted")

    mr.configure(compile="none")  # each host would compile each function anew
    some = {word: len(word) for word in list(expected)[::7]}
    lengths = mr.from_records(list(some)).map_reduce(mapper=lambda key, word: [(word, len(word))])
    joined = mr.from_(counts).join(lengths).to("/joined", format="jsonl")
    assert joined.df.values.tolist() == [[word, (expected[word], length)] for word, length in some.items()]
    print("joined")

    of_earlier_jobs = set(store().glob(FIRST_STEPS))
    ranked = (
        mr.from_(counts)
        .map_reduce(mapper=initial, reducer=wreaks_havoc, reducers=6, schema="word, count:long")
        .order_by("count DESC, word")
        .to("/ranked")
    )
    in_order = sorted(expected.items(), key=lambda pair: (-pair[1], pair[0]))
    parts = [store().cat_file(part) for part in sorted(store().glob("data/ranked/part-*"))]
    assert b"".join(parts).decode() == "".join(f"{w}\t{n}\n" for w, n in in_order)
    assert ranked.counters["Map input records"] == len(expected)
    assert len(client.nthreads()) == 2
    errors = [at.error or "" for phase in ranked.snapshot.steps[0].phases for at in phase.attempts]
    assert any("was lost or damaged" in error for error in errors)
    print("sorted")
