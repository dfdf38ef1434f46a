"""Around the compiled code: errors, the safety net, backing off, memory and large constants."""

import importlib.util
import json
import pickle
import threading

import cloudpickle
import pytest

import mr_magics as mr
from mr_magics.compiler import host
from mr_magics.compiler.native.lowering.rules import RULES, Rule
from mr_magics.compiler.native.lowering.statements import Lowering
from mr_magics.core import columns, counters
from mr_magics.core.batch import PairBatch
from mr_magics.core.errors import TaskCancelled, TaskFailed
from mr_magics.core.limits import Limits
from mr_magics.core.task import TaskContext
from mr_magics.programs.interpreted import PythonMapper
from tests.compiler.harness import (
    batch_of,
    cell,
    check_mapper,
    compiled_mapper,
    define,
    pairs_of,
    plain_loop,
    run,
    unverified_task,
)

INTERPRETED = counters.MAP_INTERPRETED_RECORDS
NUMBERS = """
    def mapper(key, line, context):
        context.count("lines", "seen")
        yield "before", line.upper()
        yield "number", int(line)
"""


def compiled(text):
    names = cell(text)
    return names["mapper"], compiled_mapper(names)


def test_a_bad_record_fails_as_it_does_in_the_interpreter():
    function, program = compiled(NUMBERS)
    failures = []
    for mapper in (program, PythonMapper(function)):
        with pytest.raises(TaskFailed) as raised:
            run(mapper, [batch_of(["1"] * 2000 + ["x", "y"])], TaskContext())
        failures.append(raised.value.failure)
    assert failures[0] == failures[1]
    assert failures[0].load_pair() == (2000, "x")


def test_the_safety_net_counts_nothing_twice():
    (function, program), lines = compiled(NUMBERS), ["1", "x", "1_0", "2"]
    task = TaskContext(skip_bad_records=1)
    assert run(program, [batch_of(lines)], task) == plain_loop(function, enumerate(lines))
    assert (task.counters[INTERPRETED], task.counters[counters.SKIPPED_RECORDS]) == (2, 1)


def test_the_safety_net_catches_a_wrong_rule(monkeypatch):
    monkeypatch.setitem(RULES, str.upper, [Rule(RULES[str.lower][0].function, False)])
    monkeypatch.setattr("mr_magics.compiler.code._kept", [])
    (function, program), task, lines = compiled(define("yield key, line.upper()")), TaskContext(), ["a", "b"]
    expected = plain_loop(function, enumerate(lines))
    assert run(program, [batch_of(lines)], task) == expected
    assert "its compiled code gave another result" in str(task.log)
    assert task.counters[INTERPRETED] == 2
    assert run(program, [batch_of(lines)], unverified_task()) != expected


def test_a_fault_in_the_compiler_leaves_the_function_to_the_interpreter(monkeypatch):
    monkeypatch.setattr(Lowering, "_While", None.__class__, raising=True)
    outcome = run(compiled(define("while not line: pass\nyield 1, 2"))[1], [batch_of(["a"])], TaskContext())
    assert outcome.pairs == ["(1, 2)"]
    assert "the compiler met TypeError" in str(outcome.blames)


def test_new_types_are_compiled_for_as_they_come():
    function, program = compiled("def mapper(key, value):\n    yield key, value + value")
    batches, task = [["a"], [1], [0.5], [1, "a", (2,)]], TaskContext()
    records = [record for values in batches for record in enumerate(values)]
    assert run(program, map(batch_of, batches), task) == plain_loop(function, records)
    assert task.counters[INTERPRETED] == 0


def test_a_new_file_gives_a_new_file_name():
    _, program = compiled("def mapper(key, line, context):\n    yield context.input_file, line")
    for name in ("a.txt", "b.txt"):
        assert run(program, [PairBatch(batch_of(["x"]).frame, file=name)], TaskContext()).pairs == [
            repr((name, "x"))
        ]


def test_keys_are_not_made_for_a_mapper_that_ignores_them():
    class WithoutKeys(PairBatch):
        keys = key_column = None

    outcome = run(compiled(NUMBERS)[1], [WithoutKeys(batch_of(["1", "1_0"]).frame)], TaskContext())
    assert len(outcome.pairs) == 4


def test_it_rests_while_most_records_fail_and_tries_again_later():
    (_, program), task = compiled("def mapper(key, line):\n    yield int(line), 1"), unverified_task()
    lines = ["1_0", "1_0", "1"] * 10_000 + ["1"] * 200_000
    run(program, [batch_of(lines)], task)
    assert 29_000 < task.counters[INTERPRETED] < 100_000


@pytest.mark.parametrize(
    "body",
    [
        "while line:\n    key = 1",
        "for a in range(2**60):\n    key ^= a\nyield key, 1",
        "yield sum(1 for _ in range(2**60) if line), 1",
        "yield max(range(len(line) << 50)), 1",
        "yield bool(re.match('(a*)*b', line)), 1",
    ],
)
def test_stop_ends_an_endless_record(body):
    task = unverified_task()
    threading.Timer(0.3, task.cancelled.set).start()
    with pytest.raises(TaskCancelled):
        run(compiled(define(body))[1], [batch_of(["a" * 80])], task)


def test_a_record_that_needs_more_than_the_arena_is_interpreted():
    text = define("yield key, len([str(n) for n in range(int(line))])")
    assert check_mapper(text, ["5", "200000", "5"], limits=Limits(buffer=1 << 20)).interpreted == 1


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
    check_mapper(text, lines, limits=limits)

    sizes, task, program = [], unverified_task(limits=limits), compiled(text)[1]
    sink = program.new_sink(lambda frame: sizes.append(columns.size_of(frame)), task)
    program.run([batch_of(lines)], sink, task)
    sink.flush()
    assert max(sizes) < 2 * limits.buffer
    assert sum(sizes) > limits.buffer


def test_too_many_counters_fail_at_the_same_record():
    text = "def mapper(key, line, context):\n    context.count('g', line)"
    with pytest.raises(TaskFailed) as raised:
        run(compiled(text)[1], [batch_of(list(map(str, range(10_050))))], TaskContext())
    assert "10,000 counters" in raised.value.failure.reason


def test_a_large_table_is_neither_copied_nor_scanned():
    text = """
        TABLE = {str(n): n for n in range(60_000)} | {"odd": [1]}
        def mapper(key, line):
            yield TABLE.get(line, -1), line in TABLE
    """
    assert check_mapper(text.replace("yield TABLE.get(line, -1),", "yield 0,"), ["7", "x"] * 200).blames == {}
    assert check_mapper(text.replace("[1]", "0.5"), ["7", "x", "49999"] * 200 + ["odd"]).interpreted == 1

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
        assert ("mapper: compiled" in pipeline.explain()) == (level == "all")
        jobs[level] = pipeline.run()
    assert [job.counters[INTERPRETED] for job in jobs.values()] == [1, 300, 300]
    assert [job.counters["Reduce groups interpreted"] for job in jobs.values()] == [0, 0, 308]
    assert jobs["all"].steps[0].functions == (
        "mapper: compiled (0.3% interpreted, for line 8: `int(line.split()[-1])` fails a guard)",
        "reducer: compiled",
    )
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


def test_explain_tries_a_sample_and_runs_none_of_the_users_python(tmp_path):
    names = cell("""
        seen = []
        def mapper(key, line):
            seen.append(line)
            if line == "odd":
                open("trace", "w").close()
            yield line, [1]
        def reducer(key, values):
            yield key, sum(values)
    """)
    step = {"mapper": names["mapper"], "reducer": names["reducer"]}
    text = mr.from_records(["a", "odd", "b", "c"]).map_reduce(**step).map_reduce(**step).explain()
    assert "mapper: compiled (25% interpreted, for line 5: `open('trace', 'w')` is not supported)" in text
    assert "reducer: interpreted (line 8: `sum(values)` is not supported for int, list[int])" in text
    assert text.count("undecided") == 2
    assert not names["seen"]
    assert not (tmp_path / "trace").exists()


def test_after_a_worker_dies_the_task_is_interpreted(tmp_path):
    names = cell(f"""
        import os, signal
        def mapper(key, line):
            if line == "die" and not os.path.exists({str(tmp_path / "died")!r}):
                open({str(tmp_path / "died")!r}, "w").close()
                os.kill(os.getpid(), signal.SIGSEGV)
            yield line, 1
    """)
    job = (
        mr.from_records(["a", "die"]).map_reduce(mapper=names["mapper"], reducer=lambda k, v: [(k, v)]).run()
    )
    assert list(pairs_of(job)) == [("a", [1]), ("die", [1])]
    assert "The mapper was interpreted, since a worker died in an earlier attempt" in job.log


def test_without_llvmlite_everything_is_interpreted(monkeypatch):
    monkeypatch.setattr(host, "obstacle", host.obstacle.__wrapped__)
    monkeypatch.setattr(
        "importlib.util.find_spec",
        lambda name, real=importlib.util.find_spec: name != "llvmlite" and real(name),
    )
    job = mr.from_records(["a"]).map_reduce(mapper=lambda k, v: [(v, 1)], reducer=lambda k, v: [(k, v)]).run()
    assert job.steps[0].functions[1] == "reducer: interpreted (llvmlite is not installed)"
    assert list(pairs_of(job)) == [("a", [1])]
