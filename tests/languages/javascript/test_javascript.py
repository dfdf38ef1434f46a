import random
import threading
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from py_mini_racer._context import context_count

import mr_magics as mr
from mr_magics.core.counters import RECORD_COUNTERS
from mr_magics.languages.javascript.build import JavaScript
from mr_magics.languages.javascript.session import JavaScriptError
from mr_magics.languages.javascript.v8 import open_v8
from tests.engine.leftovers import eventually, worker_processes
from tests.oracle import pairs_of

WORDS = """\
var map = function (key, value, context) {
  for (const word of value.split(/[^a-zA-Z]/)) if (word) context.write(word.toLowerCase(), 1);
};
var reduce = function (key, values, context) {
  var sum = 0;
  while (values.hasNext()) sum += parseInt(values.next());
  context.write(key, sum);
};
"""
SMALL_BUFFERS = {"mapreduce.task.io.sort.mb": 0.1}


def over(records, source, **options):
    return mr.from_records(records).map_reduce(JavaScript(source, "job.js"), **options)


def failure_of(pipeline):
    with pytest.raises(mr.JobFailed) as caught:
        pipeline.run()
    return caught.value


def test_word_count_gives_the_published_table(shared_data):
    Path("count.JS").write_text(WORDS, encoding="utf-8-sig", newline="\r\n")
    words = mr.from_(shared_data / "seed-books").map_reduce("count.JS", "word, count:long")
    job = words.order_by("count DESC").take(15).run()
    assert " ".join(job.df["word"]) == "the of and a in to is that it on he with his as by"
    assert job.df["count"].iloc[[0, 1, -1]].tolist() == [47430, 25263, 4119]
    assert [job.counters[name] for name in RECORD_COUNTERS] == [77934, 630022, 39491, 630022, 39491]


@pytest.mark.parametrize("combine", ["", "var combine = reduce;"])
def test_it_equals_a_plain_loop(combine):
    rng = random.Random(1)
    rows = [[rng.choice(["a", "é\n", 1, 2.5, None, ["a", 1]]), rng.randrange(99) / 2] for _ in range(3000)]
    source = """
        const map = (key, [name, number], context) => context.write(name, number);
        function reduce(key, values, context) { context.write(key, [...values].reduce((a, b) => a + b)) }
    """
    keys = [None, 1, 2.5, "a", "é\n", ("a", 1)]
    totals = [sum(n for k, n in rows if (tuple(k) if isinstance(k, list) else k) == key) for key in keys]
    step = mr.Step(JavaScript(source + combine, "job.js"), reducers=2, conf=SMALL_BUFFERS)
    job = mr.from_records(rows, split_size="20kB").map_reduce(step).run()
    assert pairs_of(job) == list(zip(keys, totals, strict=True))
    assert (job.counters["Reduce input records"] < len(rows)) == bool(combine)


def test_values_keep_their_meaning_both_ways():
    moment = datetime(2020, 2, 29, 1, 2, 3, 4000, tzinfo=UTC)
    same = [
        "",
        '😀\0\u2028"',
        "\ud800",
        2**53 - 1,
        2**53 + 1,
        -(2**70),
        0.1,
        1e300,
        float("inf"),
        float("nan"),
    ]
    same += [True, None, b"\0\xff", moment, [1, [None]], {"__proto__": {"a": 2**63}}]
    changed = [(2.0, 2), ((1, "a"), [1, "a"]), (Decimal("1.5"), 1.5)]
    changed += [(date(2020, 2, 29), datetime(2020, 2, 29, tzinfo=UTC))]
    echo = "map = (key, value, context) => context.write(key, value)"
    given, expected = same + [a for a, _ in changed], same + [b for _, b in changed]
    assert repr([value for _, value in pairs_of(over(given, echo).run())]) == repr(expected)
    for one, result in zip(given, expected, strict=True):  # alone, each may take a quicker way
        assert repr(over([one], echo).trace().steps[0].map_output) == repr([(0, result)])


def test_a_schema_makes_one_type_of_whole_numbers_and_fractions():
    halves = over(
        [2, 3], "map = (k, v, c) => c.write(k, v / 2); last = new Date(NaN)", schema="n, half:double"
    )
    assert (halves.run().df["half"].dtype, halves.trace().df["half"].tolist()) == ("float64", [1.0, 1.5])


def test_a_value_is_fixed_when_it_is_written():
    source = "function map(k, v, c) { const a = []; for (const n of [1, 2]) { a.push(n); c.write(n, a) } }"
    assert pairs_of(over([0], source).run()) == [(1, [1]), (2, [1, 2])]


def test_a_hot_key_streams_in_order_and_may_be_left_unread():
    source = """
        function map(key, n, context) {
          for (let i = 0; i < n; i++) for (const name of ["a", "b", "c"]) context.write(name, i);
          context.write("d", 7);
        }
        function reduce(key, values, context) {
          if (key !== "b") return context.write(key, values.next());
          let next = 0;
          for (const value of values) if (value === next) next++;
          context.write(key, next);
        }
    """
    job = over([20_000], source, conf=SMALL_BUFFERS).run()
    assert pairs_of(job) == [("a", 0), ("b", 20_000), ("c", 0), ("d", 7)]


@pytest.mark.parametrize("last", [7, None, 0.5, "text"])
def test_bundled_integers_arrive_in_order_whatever_follows_them(last):
    rng = random.Random(2)
    rows = [(min(rng.randrange(9), 3), rng.randrange(-9, 9)) for _ in range(8000)]
    rows += [(4, 1)] * 1024 + [(5, 2)] * 1025 + [(3, last)]
    source = "map = (_, [k, v], c) => c.write(k, v); reduce = (k, values, c) => c.write(k, values)"
    job = mr.from_records(rows, split_size="200kB").map_reduce(JavaScript(source, "job.js")).run()
    assert pairs_of(job) == [(key, [value for k, value in rows if k == key]) for key in range(6)]
    assert [job.counters[name] for name in RECORD_COUNTERS] == [10_050, 10_050, 6, 10_050, 6]


def test_a_record_may_be_larger_than_the_mailbox():
    text = "a😀" * 1_500_000
    assert pairs_of(over([text], "map = (k, v, c) => c.write(v.length, v)").run()) == [(4_500_000, text)]


def test_the_context_and_the_log():
    Path("in.txt").write_text("ab\ncd\n")
    source = """function map(offset, line, context) {
        console.log("saw", line, {offset});
        context.count("lines", "letters", line.length);
        context.write(context.inputFile, context.conf.mark + offset);
    }"""
    job = mr.from_("in.txt").map_reduce(JavaScript(source, "job.js"), conf={"mark": "@"}).run()
    assert pairs_of(job) == [("in.txt", "@0"), ("in.txt", "@3")]
    assert job.counters["lines", "letters"] == 4
    assert 'saw cd {"offset":3}' in job.log


def test_it_chains_with_python_and_sorts_values():
    source = "reduce = (key, values, context) => context.write(key, [...values].join(''))"
    pipeline = (
        mr.from_records(list("cab"))
        .map_reduce(mapper=lambda _, letter: [("all", letter)])
        .map_reduce(JavaScript(source, "job.js"), sort_values=True)
        .map_reduce(mapper=lambda key, text: [(key, text.upper())])
        .map_reduce(JavaScript("map = (k, v, c) => c.write(v, k)", "swap.js"))
    )
    assert pairs_of(pipeline.run()) == [("ABC", "all")]


def test_a_trace_shows_each_record():
    (step,) = over(["b a b", "", "a"], WORDS).trace().steps
    assert step.emitted == [3, 0, 1]
    assert step.reduce_input == [("a", [1, 1]), ("b", [1, 1])]
    assert step.reduce_output == [("a", 2), ("b", 2)]


def test_an_exception_names_the_line_and_the_record():
    Path("in.txt").write_text("1\n{oops\n")
    Path("job.js").write_text(
        "const parse = (text) =>\n  JSON.parse(text);\nmap = (k, v, c) => c.write(k, parse(v));"
    )
    error = failure_of(mr.from_("in.txt").map_reduce("job.js"))
    assert (error.file, error.line, error.record) == ("in.txt", 2, "{oops")
    assert [(frame.line, frame.function) for frame in error.failure.frames] == [(3, "map"), (2, "parse")]
    assert '"job.js", line 2, in parse\n    JSON.parse(text);\nSyntaxError: Expected' in str(error)


def test_a_thrown_text_in_reduce_names_the_line_and_the_key():
    error = failure_of(over([7, 8, 9], "function reduce(key) {\n  if (key == 1) throw 'no\\nway';\n}"))
    assert (error.key, error.record, error.failure.reason) == (1, [8], "no\nway")
    assert error.failure.frames[0].line == 2


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("map = (k, v, c) => c.write(v)", "takes a key and a value"),
        ("map = (k, v, c) => c.write(k, new Map())", "value of type Map"),
        ("map = (k, v, c) => c.write({}, 1); reduce = () => {}", "an object cannot be a key"),
        ("map = (k, v, c) => c.count('a', 'b', 0.5)", "whole numbers"),
        ("reduce = (k, values) => values.next() + values.next()", "no more values"),
        ("reduce = (k, values) => values.length", "no length"),
        ("reduce = combine = (k, values, c) => c.write(k + 1, 1)", "must keep the key"),
        ("function map() { map() }", "Maximum call stack"),
    ],
)
def test_mistakes_in_a_function_are_explained(source, message):
    with pytest.raises(JavaScriptError, match=f"(?s){message}.*job.js, line 1"):
        over(["a"], source).trace()


def test_a_combiner_that_cannot_run_twice_is_refused():
    source = """
        map = (k, v, c) => c.write("n", v);
        reduce = combine = (k, values, c) => c.write(k, [...values].length);
    """
    step = mr.Step(JavaScript(source, "job.js"))
    assert "gives [('n', 4)] for these values without" in str(failure_of(over([5, 6, 7, 8], source)))
    allowed = mr.from_records([5, 6]).map_reduce(step, conf={"mr.combiner.check": "false"})
    assert pairs_of(allowed.run()) == [("n", 1)]


@pytest.mark.parametrize(
    ("combine", "reduce", "is_right"),
    [
        ("const n = sum(vs); if (n >= 500) c.write(k, n)", "combine(k, vs, c)", False),
        ("c.write(k, sum(vs))", "c.write(k, [...vs].length)", False),
        ("c.write(k, sum(vs))", "c.write(k, [++calls, [...vs].length])", False),
        ("c.write(k, sum(vs))", "c.write(k, [++calls, (sum(vs) / 2).toFixed(2)])", True),
        ("const a = [...vs]; c.write(k, [sum(a), 1])", "c.write(k, sum([...vs].map(v => v.at(0))))", True),
    ],
)
def test_a_combiner_is_checked_through_the_reducer_and_leaves_no_trace(combine, reduce, is_right):
    source = f"""
        let calls = 0;
        const sum = values => [...values].reduce((a, b) => a + b);
        function map(k, n, c) {{ c.write(n % 7, n / 100) }}
        function combine(k, vs, c) {{ {combine} }}
        function reduce(k, vs, c) {{ c.count("calls", "reduce"); console.log("reduced"); {reduce} }}
    """
    if is_right:
        job = over(range(100), source).run()
        assert job.counters["calls", "reduce"] == job.log.count("reduced") == 7
    else:
        assert "mr.combiner.check" in str(failure_of(over(range(100), source)))


@pytest.mark.parametrize("combine", ["", "var combine = reduce;"])
def test_a_small_bigint_reaches_reduce_as_one(combine):
    source = """
        const map = (k, n, c) => { c.write(1n, BigInt(n)); c.write("nested", [BigInt(n)]) };
        function reduce(k, values, c) {
            const total = [...values].flat().reduce((a, b) => a + b);
            c.write(k, k === "nested" ? [total] : total);
        }
    """
    total = 3 * (2**53 - 1)
    assert repr(pairs_of(over([2**53 - 1] * 3, source + combine).run())) == repr(
        [(1, total), ("nested", [total])]
    )


def test_a_value_with_no_javascript_form_is_named():
    assert "of type complex" in str(failure_of(over([1j], "map = () => {}")))


def test_skipped_records_lose_what_they_wrote():
    source = """function map(key, n, context) {
        console.log(n);
        for (let i = 0; i < Math.abs(n); i++) context.write(n, 1);
        if (n < 0) throw new Error("negative");
    }
    function reduce(key, values, context) {
        context.write(key, [...values].length);
        if (key === 3) throw new Error("three");
    }"""
    records = [-1, 2, -5000, 3, 4000, -2]
    job = over(records, source, skip_bad_records=4, conf=SMALL_BUFFERS).run()
    assert pairs_of(job) == [(2, 2), (4000, 4000)]
    assert len(job.bad_records) == 4
    assert [job.counters[name] for name in RECORD_COUNTERS] == [6, 4005, 3, 4005, 2]
    assert "more bad records" in str(failure_of(over(records, source, skip_bad_records=1)))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("var a;\nmap = function ( {;", "job.js, line 2: SyntaxError"),
        ("map = function () {\n", "job.js, line 1: SyntaxError: Unexpected end"),
        ("\n\nrequire('fs')", "job.js, line 3: ReferenceError: require is not defined"),
        ("\r\n\r\nvar s = 'é;\r\n" + WORDS, "job.js, line 3: SyntaxError: Invalid or unexpected token$"),
        ("var x = 1", "defines no map or reduce"),
        ("map = () => {}; function reducer() {}", "nothing uses the function reducer; name it reduce"),
        ("function* map() {}", "must be a plain function"),
        ("map = combine = () => {}", "combine needs a reduce"),
    ],
)
def test_a_bad_script_is_refused_before_the_job_starts(source, message):
    with pytest.raises(ValueError, match=message):
        over([1], source).run()


def test_an_endless_loop_is_cancelled_without_losing_the_worker():
    job = over([1], "function map() { console.log('looping'); for (;;); }").run(wait=False)
    eventually(lambda: "looping" in job.log)
    workers = worker_processes()
    job.kill()
    assert job.state == "killed"
    assert worker_processes() == workers
    eventually(lambda: all(worker.cpu_percent(0.2) < 30 for worker in workers))
    assert pairs_of(over(["a a"], WORDS).run()) == [("a", 2)]


def test_an_interrupt_frees_the_context():
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), open_v8(interrupt) as v8:
        v8.run("for (;;);", str)
    assert context_count() == 0
    assert "mr-magics-v8" not in [thread.name for thread in threading.enumerate()]


def test_arrays_and_objects_reach_reduce_as_they_were_written_whatever_their_neighbours():
    source = """
    const VALUES = [[1, "a\\t\\ud800"], {a: [null]}, null, "text", 7, [NaN], [2n], 1e21, true];
    map = (key, n, context) => context.write(n < 0 ? "bad" : 0, VALUES[Math.abs(n)]);
    reduce = (key, values, context) => { for (const v of values) context.write(key, key ? v.no.x : v); };
    """
    values = [[1, "a\t\ud800"], {"a": [None]}, None, "text", 7, [float("nan")], [2], 1e21, True]
    for numbers in ([0, 1], [0, 2], range(9)):
        pipeline = mr.from_records(numbers, split_size=1).map_reduce(JavaScript(source, "s.js"))
        assert repr(pairs_of(pipeline.run())) == repr([(0, values[n]) for n in numbers])
    assert failure_of(over([-1], source)).record == [{"a": [None]}]


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize("lines", ["a\n\nb\0c\n", "é\n😀\nb", "a\r\nb\rc\n", "\n"])
def test_lines_and_their_offsets_are_those_that_python_gets(start, lines):
    Path("in").write_bytes((start + lines).encode())
    source = mr.from_("in", format="text")
    echo = JavaScript("map = (key, line, context) => context.write(key, line)", "s.js")
    assert pairs_of(source.map_reduce(echo).run()) == pairs_of(source.run())
