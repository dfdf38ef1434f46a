"""Whole pieces of data work, from a cell and from a shell, against plain loops."""

import csv
import io
import json
import random
import re
import subprocess
import sys
import zipfile
from collections import Counter

import pandas as pd
import pytest

import mr_magics as mr
from mr_magics.magics.mapreduce.shell import run_command
from tests.formats.reading import saved
from tests.magics.shell import WORD_COUNT, shell  # noqa: F401

# ruff: noqa: F811


def test_exceptions_by_class_from_a_log_with_stack_traces(shell):
    rng, classes = random.Random(1), ["java.io.IOException", "KeyError", "a.TimeoutException"]
    entries = [rng.choice([None, None, *classes]) for _ in range(3000)]
    trace = "\n{}: oops 2024-01-01\n\tat a.b(A.java:1)\n\n\tat c.d(C.java:2)"
    saved(
        "".join(f"2024-05-01 {'ERROR' + trace.format(name) if name else 'INFO'}\n" for name in entries),
        "app.log",
    )
    found = shell.value(
        r"""%%mapreduce app.log --record-start "\d{4}-\d\d-\d\d " --split-size 20KB --order-by "count DESC"
import re

def mapper(offset, entry):
    if found := re.search(r"^([\w.]+(?:Exception|Error)):", entry, re.M):
        yield found[1], entry.count("\tat ")

def reducer(name, frames):
    yield {"class": name, "count": len(frames), "frames": sum(frames)}
"""
    )
    assert found.values.tolist() == [
        [name, n, 2 * n] for name, n in Counter(filter(None, entries)).most_common()
    ]
    assert mr.last_job().counters["Map input records"] == 3000
    assert mr.last_job().counters["Map records interpreted"] == 0


def test_reviews_filtered_joined_on_two_fields_and_written_by_year(shell):
    rng = random.Random(1)
    reviews = [
        {
            "id": n,
            "shop": rng.choice("ab"),
            "sku": rng.choice("123"),
            "stars": rng.randint(1, 5),
            "year": 2020 + n % 3,
        }
        | ({"name": "Ann", "votes": {"up": n}} if n % 4 else {})
        for n in range(200)
    ]
    names = {(shop, sku): f"{shop}, {sku}" for shop in "ab" for sku in "12"}
    saved("".join(json.dumps(review) + "\n" for review in reviews), "reviews.jsonl")
    saved(
        "sku;shop;name\n" + "".join(f"{sku};{shop};{name}\n" for (shop, sku), name in names.items()),
        "products.csv",
    )
    line = "%%mapreduce reviews.jsonl --format jsonl --join products.csv --on shop,sku"
    shell.value(
        f"{line} --how left --rows -o good.parquet --partition-by year\n"
        "def mapper(key, row):\n    if row['stars'] >= 4:\n        yield row"
    )
    expected = [
        {"name": None, "votes": None, **review, "name_right": names.get((review["shop"], review["sku"]))}
        for review in reviews
        if review["stars"] >= 4
    ]
    assert mr.read("good.parquet").sort_values("id").to_dict("records") == expected
    assert pd.read_parquet("good.parquet", filters=[("year", "=", 2021)])["id"].sort_values().tolist() == [
        row["id"] for row in expected if row["year"] == 2021
    ]
    counts = shell.value(
        f"{line}\ndef mapper(key, pair): yield pair[1]['name'], 1\ndef reducer(k, v): yield k, sum(v)"
    )
    assert dict(counts.values) == Counter(
        names[key] for one in reviews if (key := (one["shop"], one["sku"])) in names
    )


def test_a_corpus_from_a_zip_deduplicated_and_tokenised_in_batches(shell):
    texts = random.Random(1).choices(["To be, or not", "Ærø is an island", "to be", "", "One more"], k=40)
    with zipfile.ZipFile("corpus.zip", "w", zipfile.ZIP_DEFLATED) as corpus:
        for n, text in enumerate(texts):
            corpus.writestr(f"{n:02}.txt", text)
    found = shell.value(
        r"""%%mapreduce corpus.zip --format wholefile --distinct --batch-size 2
import re

def worker_init():
    global tokenise
    tokenise = re.compile(r"\w+").findall

def batch_mapper(paths, texts):
    assert len(texts) <= 2
    for path, tokens in zip(paths, map(tokenise, texts)):
        yield {"path": path, "tokens": tokens}
"""
    )
    assert found.values.tolist() == [
        [f"corpus.zip/{texts.index(text):02}.txt", re.findall(r"\w+", text)] for text in dict.fromkeys(texts)
    ]


def test_a_line_alone_selects_and_converts(shell):
    saved('[{"a": "1", "b": 2}, {"a": "1", "b": 2}, {"a": "3"}]', "in.json")
    found = shell.value('%mapreduce in.json --format json --sample 100% --distinct --rows --schema "a:long"')
    assert found.to_dict("list") == {"a": [1, 3]}
    saved("id,town\n3,Ely\n", "towns.csv")
    found = shell.value("%mapreduce in.json --format json --join towns.csv --on a=id --rows")
    assert found.to_dict("records") == [{"a": "3", "id": "3", "town": "Ely"}]
    assert "--on needs --join" in str(shell.error("%mapreduce in.json --on a"))


def test_a_record_delimiter_by_option_or_by_hadoops_property(shell):
    saved("a\nb\n\nc;d", "in")
    body = "\ndef mapper(key, record): yield key, record"
    assert shell.value(rf'%%mapreduce in --record-delimiter "\n\n"{body}').values.tolist() == [
        [0, "a\nb"],
        [5, "c;d"],
    ]
    found = shell.value(f"%%mapreduce in -D textinputformat.record.delimiter=;{body}")
    assert found.values.tolist() == [[0, "a\nb\n\nc"], [7, "d"]]
    refusal = shell.error(f"%%mapreduce in --distinct -D textinputformat.record.delimiter=;{body}")
    assert "give record_delimiter" in str(refusal)


ROWS = """
print("loading")

def mapper(key, line):
    print("mapping")
    yield {"words": line.split(), "share": 1 / len(line)}
"""


@pytest.fixture
def run(capfd, monkeypatch):
    def run(*arguments):
        return run_command(arguments), *capfd.readouterr()

    monkeypatch.setattr("signal.signal", lambda *_: None)
    saved("fig é\nfig\n", "a $b.txt")
    saved(WORD_COUNT, "count.py")
    saved(ROWS, "rows.py")
    return run


def test_a_shell_gets_only_the_result_on_stdout(run):
    assert run("count.py", "a $b.txt", "--order-by", "value", "--take=1")[:2] == (0, "é\t1\n")
    status, out, err = run("rows.py", "a $b.txt")
    assert (status, json.loads(out.splitlines()[0])) == (0, {"words": ["fig", "é"], "share": 0.2})
    assert all(word in err for word in ("loading", "mapping", "succeeded"))
    out = run("count.py", "a $b.txt", "--schema", "word, n", "--output-format", "csv")[1]
    assert list(csv.reader(io.StringIO(out))) == [["word", "n"], ["fig", "2"], ["é", "1"]]
    for _ in range(2):
        assert run("count.py", "a $b.txt", "-o", "out.csv", "--append")[:2] == (0, "")
    assert mr.read("out.csv")["value"].tolist() == [2, 1, 2, 1]
    assert run("count.py", "a $b.txt", "--order-by", "n")[2].startswith("mr-magics: unknown order_by column")
    assert "--partition-by" in run("--help")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rows.py", "empty line"], "empty line, line 2"),
        (["count.py", "absent"], "does not exist"),
        (["absent.py", "rows.py"], "absent.py"),
        (["broken.py", "rows.py"], 'broken.py", line 1, in <module>'),
        (["count.py"], "name a job and its input"),
        (["count.py", "rows.py", "--chart", "bar"], "only for a notebook"),
        (["count.py", "rows.py", "--tkae", "1"], "did you mean --take"),
    ],
)
def test_a_failure_exits_with_1(run, arguments, message):
    saved("a\n\n", "empty line")
    saved("import absent_module", "broken.py")
    status, out, err = run(*arguments)
    assert (status, out, message in err, "Traceback" in err) == (1, "", True, False)


def test_the_command_runs_by_itself(run):
    command = [sys.executable, "-m", "mr_magics", "run", "count.py", "a $b.txt"]
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
    assert (done.returncode, done.stdout.decode()) == (0, "fig\t2\né\t1\n"), done.stderr
