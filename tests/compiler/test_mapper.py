"""Around the compiled code: errors, the safety net, backing off, memory and large constants."""

import json
import pickle

import cloudpickle
import pytest

import mr_magics as mr
from mr_magics import columns, counters
from mr_magics.batch import PairBatch
from mr_magics.compiler import compile_mapper
from mr_magics.compiler.ir import Const
from mr_magics.compiler.rules.table import METHODS
from mr_magics.compiler.runtime.execute import Output
from mr_magics.errors import TaskFailed
from mr_magics.limits import Limits
from mr_magics.programs.python import PythonMapper
from mr_magics.programs.sink import Sink
from mr_magics.task import Task
from tests.compiler.harness import TEXT, batch_of, cell, check_mapper, plain_loop, run, unverified_task

INTERPRETED = counters.MAP_INTERPRETED_RECORDS
NUMBERS = """
    def mapper(key, line, context):
        context.count("lines", "seen")
        yield "before", line.upper()
        yield "number", int(line)
"""


def compiled(text, dtypes=TEXT):
    function = cell(text)["mapper"]
    return function, compile_mapper(PythonMapper(function), dtypes)


def test_a_bad_record_fails_as_it_does_in_the_interpreter():
    function, program = compiled(NUMBERS)
    failures = []
    for mapper in (program, PythonMapper(function)):
        with pytest.raises(TaskFailed) as raised:
            run(mapper, [batch_of(["1"] * 2000 + ["x", "y"])], Task())
        failures.append(raised.value.failure)
    assert failures[0] == failures[1]
    assert failures[0].load_pair() == (2000, "x")


def test_the_safety_net_counts_nothing_twice():
    (function, program), lines = compiled(NUMBERS), ["1", "x", "1_0", "2"]
    task = Task(skip_bad_records=1)
    assert run(program, [batch_of(lines)], task) == plain_loop(function, enumerate(lines))
    assert (task.counters[INTERPRETED], task.counters[counters.SKIPPED_RECORDS]) == (2, 1)


def test_the_safety_net_catches_a_wrong_rule(monkeypatch):
    monkeypatch.setitem(METHODS, (str, "upper"), lambda b, text: Const("wrong"))
    (function, program), task = compiled(NUMBERS), Task()
    expected = plain_loop(function, enumerate(["1", "2"]))
    assert run(program, [batch_of(["1", "2"])], task) == expected
    assert "gave another result than the interpreter" in str(task.log)
    assert task.counters[INTERPRETED] == 2
    assert run(compiled(NUMBERS)[1], [batch_of(["1", "2"])], unverified_task()) != expected


def test_each_batch_is_compiled_for_its_own_types():
    function, program = compiled("def mapper(key, value):\n    yield key, value + value", None)
    batches, task = [["a"], [1], [0.5], [1, "a"]], Task()
    records = [record for values in batches for record in enumerate(values)]
    assert run(program, map(batch_of, batches), task) == plain_loop(function, records)
    assert task.counters[INTERPRETED] == 2


def test_a_new_file_gives_a_new_file_name():
    _, program = compiled("def mapper(key, line, context):\n    yield context.input_file, line")
    for name in ("a.txt", "b.txt"):
        assert run(program, [PairBatch(batch_of(["x"]).frame, file=name)], Task()).pairs == [
            repr((name, "x"))
        ]


def test_keys_are_not_made_for_a_mapper_that_ignores_them():
    class WithoutKeys(PairBatch):
        keys = key_column = None

    outcome = run(compiled(NUMBERS)[1], [WithoutKeys(batch_of(["1", "1_0"]).frame)], Task())
    assert len(outcome.pairs) == 4


def test_it_stops_trying_while_most_records_fail_and_tries_again_later(monkeypatch):
    tried, original = [], Output.__init__
    monkeypatch.setattr(
        Output, "__init__", lambda self, *args: tried.append(args[1]) or original(self, *args)
    )
    (_, program), task = compiled("def mapper(key, line):\n    yield int(line), 1"), unverified_task()
    run(program, [batch_of(["1_0"] * 2000)] * 12, task)
    assert task.counters[INTERPRETED] == 24_000
    assert sum(tried) < 1000
    run(program, [batch_of(["1"] * 2000)] * 40, task)
    assert task.counters[INTERPRETED] < 24_000 + 2000 * 33


@pytest.mark.parametrize(
    "body",
    [
        "for a in line.split():\n        for b in line.split():\n            yield a, b",
        "for a in line.split():\n        yield a, line",
        "for i in range(len(line) * 9):\n        yield i, 1",
        "for i in range(int('1_0' + line[:1]) * 9):\n        yield i, 1",
    ],
)
def test_an_explosion_of_pairs_stays_within_the_buffer(body):
    text, limits = f"def mapper(key, line):\n    {body}", Limits(buffer=100_000)
    lines = ["1 2 3 4 5 6 7 8 9"] * 40 + [" ".join(map(str, range(300)))] + ["1 2"] * 40
    assert check_mapper(text, lines, limits=limits) in (1, len(lines))

    sizes, task = [], unverified_task(limits=limits)
    sink = Sink(lambda frame: sizes.append(columns.size_of(frame)), task)
    compiled(text)[1].run([batch_of(lines)], sink, task)
    sink.flush()
    assert max(sizes) < limits.buffer < sum(sizes)


def test_too_many_counters_fail_at_the_same_record():
    text = "def mapper(key, line, context):\n    context.count('g', line)"
    with pytest.raises(TaskFailed) as raised:
        run(compiled(text)[1], [batch_of(list(map(str, range(10_050))))], Task())
    assert "10,000 counters" in raised.value.failure.reason


def test_a_large_table_is_neither_copied_nor_scanned():
    text = """
        TABLE = {str(n): n for n in range(50_000)} | {"odd": [1]}
        def mapper(key, line):
            yield TABLE.get(line, -1), line in TABLE
    """
    assert check_mapper(text.replace("yield TABLE.get(line, -1),", "yield 0,"), ["7", "x"] * 200) == 0
    assert check_mapper(text.replace("[1]", "0.5"), ["7", "x", "49999"] * 200 + ["odd"]) == 1

    function, program = compiled(text)
    assert len(cloudpickle.dumps(program)) < len(pickle.dumps(function.__globals__["TABLE"])) + 10_000


WORDS = """
    STOP = {"the"}
    def tidy(word):
        return word.strip(".,").lower()
    def mapper(key, line, context):
        for word in map(tidy, line.split()):
            if word not in STOP:
                context.count("words", "kept")
                yield (word, len(word)), [key, int(line.split()[-1])]
    def reducer(key, values):
        yield key, sorted(max(pair) for pair in values)
"""


def test_a_whole_job_gives_the_same_at_every_level(tmp_path):
    lines = [f"The Straße, the word{i % 7}. {'1_0' if i == 40 else i}" for i in range(300)]
    (tmp_path / "in.txt").write_text("\n".join(lines), encoding="utf-8")
    names, jobs = cell(WORDS), {}
    for level in ("all", "reducers", "none"):
        mr.configure(compile=level)
        pipeline = mr.from_("in.txt").map_reduce(mapper=names["mapper"], reducer=names["reducer"])
        assert pipeline.explain().count("compiled") == {"all": 2, "reducers": 1, "none": 0}[level]
        jobs[level] = pipeline.run()
    assert [job.counters[INTERPRETED] for job in jobs.values()] == [1, 300, 300]
    for job in jobs.values():
        assert job.df.equals(jobs["none"].df)
        for name in (*counters.RECORD_COUNTERS, ("words", "kept")):
            assert job.counters[name] == jobs["none"].counters[name]


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_dict_records_compile_through_two_steps(tmp_path, format):
    rows = [{"city": city, "n": str(n)} for n, city in enumerate(["Oslo", "Lima", "Oslo"])]
    lines = (
        map(json.dumps, rows) if format == "jsonl" else ["city,n", *(",".join(row.values()) for row in rows)]
    )
    (tmp_path / "in.txt").write_text("\n".join(lines))
    job = (
        mr.from_("in.txt", format=format)
        .map_reduce(
            mapper=lambda _, row: [(row["city"], int(row["n"]))], reducer=lambda k, v: [(k, sum(v) / len(v))]
        )
        .map_reduce(mapper=lambda city, mean: [(city.upper(), mean * 2)])
        .run()
    )
    assert job.df.to_numpy().tolist() == [["LIMA", 2.0], ["OSLO", 2.0]]
    assert job.counters.get(INTERPRETED, 0) == 0
