"""mrjob's inline runner is the judge."""

import gzip
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import mr_magics as mr
from mr_magics.core.counters import RECORD_COUNTERS
from mr_magics.trace import replay
from tests.engine.leftovers import eventually
from tests.formats.read.test_archives import tarred
from tests.formats.reading import saved
from tests.oracle import pairs_of

MRJob = mr.import_mrjob().MRJob
EXAMPLES = Path(mr.import_mrjob().__file__).with_name("examples")
POEMS = sorted((EXAMPLES / "docs-to-classify").glob("*.txt"))
HEADER = """\
import os
from mrjob import protocol
from mrjob.compat import jobconf_from_env
from mrjob.job import MRJob
from mrjob.step import JarStep, MRStep
class Job(MRJob):
"""


def script(body, name="job.py"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(HEADER + body.strip("\n") + '\nif __name__ == "__main__":\n    Job.run()\n')
    return name


def lines(*texts):
    Path("in.txt").write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")
    return "in.txt"


def inline(path, inputs, args=()):
    """The pairs and the counters."""
    job, output, counters = run_inline(path, inputs, args)
    return list(map(job.output_protocol().read, output.splitlines())), counters


def run_inline(path, inputs, args=()):
    names = runpy.run_path(str(path))
    cls = next(v for v in reversed(names.values()) if isinstance(v, type) and issubclass(v, MRJob))
    cls.mr_job_script = classmethod(lambda cls: os.path.abspath(path))
    job = cls(["-r", "inline", "--no-conf", "--local-tmp-dir", os.getcwd(), *args, *map(str, inputs)])
    with job.make_runner() as runner:
        runner.run()
        parts = sorted(runner.fs.ls(os.path.join(runner.get_output_dir(), "part-*")))
        output = b"".join(Path(part).read_bytes() for part in parts)
        return job, output, runner.counters()


def rounded(value):
    """The inline runner reads a step's parts in no fixed order, which changes a float sum's last digits."""
    if isinstance(value, dict):
        return {name: rounded(value[name]) for name in sorted(value)}
    if isinstance(value, list | tuple):
        return type(value)(map(rounded, value))
    return round(value, 10) if isinstance(value, float) else value


def assert_as_inline(path, inputs, args=(), **options):
    job = mr.from_(inputs).map_reduce(path, args=args, **options).run()
    expected, counters = inline(path, inputs, args)
    assert expected
    assert repr(rounded(pairs_of(job))) == repr(rounded(expected))
    for step, groups in zip(job.steps, counters, strict=True):
        for group, counts in groups.items():
            assert step.counters.by_group()[group] == counts
    return job


@pytest.mark.parametrize(
    "name",
    [
        "word_freq_count",
        "wc",
        "count_lines_right",
        "count_lines_by_file",
        "most_used_word",
        "next_word_stats",
    ],
)
def test_bundled_examples(name):
    assert_as_inline(EXAMPLES / f"mr_{name}.py", POEMS[:3])


def test_the_bundled_classifier_reads_whole_files_and_takes_arguments():
    assert_as_inline(EXAMPLES / "mr_text_classifier.py", POEMS[1:6], ["--max-ngram-size", "1", "--min-df=1"])


def test_the_bundled_sampler_samples():
    sample = mr.from_(lines(*"abcdef")).map_reduce(EXAMPLES / "mr_log_sampler.py", args="--sample-size 4")
    values = set(sample.run().df["value"])
    assert len(values) == 4 and values < set("abcdef")


def test_a_setting_that_only_names_files_is_ignored_aloud():
    job = assert_as_inline(EXAMPLES / "mr_nick_nack.py", POEMS[:1])
    assert "Ignored HADOOP_OUTPUT_FORMAT" in job.log


def test_word_count_gives_the_published_table(shared_data):
    path = Path(__file__).parents[3] / "benchmarks" / "scripts" / "mr_wordcount.py"
    words = mr.from_(shared_data / "seed-books").map_reduce(path, "word, count:long")
    job = words.order_by("count DESC").take(15).run()
    assert " ".join(job.df["word"]) == "the of and a in to is that it on he with his as by"
    assert job.df["count"].iloc[[0, 1, -1]].tolist() == [47430, 25263, 4119]
    assert [job.counters[name] for name in RECORD_COUNTERS if name[1] != "Reduce input records"] == [
        77934,
        630022,
        39491,
        39491,
    ]


@pytest.mark.parametrize("name", ["JSON", "Repr", "Pickle"])
def test_protocols_decide_order_grouping_and_types(name):
    body = f"""
    INPUT_PROTOCOL = protocol.ReprValueProtocol
    INTERNAL_PROTOCOL = OUTPUT_PROTOCOL = protocol.{name}Protocol
    SORT_VALUES = True
    def mapper(self, _, key):
        for value in 9, 10, ("é\\t", None), {{1: 2.0}}, 2**70:
            yield key, value
    def reducer(self, key, values):
        assert iter(values) is values
        yield key, (repr(key), list(values))
    """
    assert_as_inline(script(body), [lines(9, 10, "'é'", "'z'", (1, 2), {"a": 1}, None, 9, 2.5)])


def test_text_protocols_and_one_that_only_writes():
    body = """
    INPUT_PROTOCOL = INTERNAL_PROTOCOL = protocol.TextProtocol
    def output_protocol(self):
        return type("Commas", (), {"write": lambda _, key, value: f"{key},{value}".encode()})()
    def reducer(self, key, values):
        yield key, list(values)
    """
    job = mr.from_(lines("é\t1\t2", "b", "é\t")).map_reduce(script(body)).run()
    assert pairs_of(job) == [(None, "b,[None]"), (None, "é,['1\\t2', '']")]


def folder_bytes(folder):
    return b"".join(part.read_bytes() for part in sorted(Path(folder).glob("part-*")))


QUOTING = """type("Quoting", (), {
        "write": lambda _, key, value: f"{key},{value!r}\\r".encode("latin-1"),
        "read": lambda _, line: line.decode("latin-1").split(",", 1),
    })"""


@pytest.mark.parametrize(
    ("protocol", "role"),
    [
        ("protocol.JSONProtocol", "mapper"),
        ("protocol.JSONProtocol", "combiner"),
        ("protocol.JSONProtocol", "reducer"),
        ("protocol.JSONValueProtocol", "reducer"),
        ("protocol.ReprProtocol", "combiner"),
        ("protocol.PickleProtocol", "reducer"),
        (QUOTING, "reducer"),
    ],
    ids=range(7),
)
def test_a_folder_has_the_bytes_of_the_output_protocol(protocol, role):
    body = f"""
    OUTPUT_PROTOCOL = {protocol}
    def mapper(self, _, line):
        yield line, {{"ok": True, "n": (None, 1e22)}}
    def {"unused" if role == "mapper" else role}(self, key, values):
        yield key, list(values)
    """
    pipeline = mr.from_(lines("fig", "é\t")).map_reduce(script(body))
    job = pipeline.to("out")
    assert sorted(folder_bytes("out").split(b"\n")) == sorted(
        run_inline("job.py", ["in.txt"])[1].split(b"\n")
    )
    assert pairs_of(job) == pairs_of(pipeline.run()) == pairs_of(mr.from_(job).run())


def test_the_next_job_reads_the_folder_and_a_schema_asks_for_a_table():
    body = "    def mapper(self, _, line):\n        yield line, {'ok': 1 / len(line) > 0}"
    first = mr.from_(lines("fig", "plum", "")).map_reduce(script(body)).take(2)
    first.to("out", compression="gzip")
    body = """
    INPUT_PROTOCOL = protocol.JSONProtocol
    def mapper(self, key, value):
        yield key, value["ok"]
    """
    second = mr.from_("out").map_reduce(script(body, "next.py"), "name, ok:boolean")
    assert pairs_of(second.to("table")) == [("fig", True), ("plum", True)]
    assert folder_bytes("table") == b"fig\tTrue\nplum\tTrue\n"


@pytest.mark.parametrize("name", ["BytesValue", "Bytes", "TextValue", "Text"])
def test_the_input_protocol_decodes_the_lines(name):
    Path("in.txt").write_bytes(b"caf\xe9\t1\r\ncaf\xc3\xa9\n")
    body = f"""
    INPUT_PROTOCOL = protocol.{name}Protocol
    def mapper(self, *pair):
        yield 0, repr(pair)
    """
    expected = pairs_of(assert_as_inline(script(body), ["in.txt"]))
    job = mr.from_("in.txt", encoding="latin-1").map_reduce("job.py").run()
    if name.startswith("Bytes"):
        assert (pairs_of(job), "own bytes" in job.snapshot.notes[0]) == (expected, True)
    else:
        assert "cafÃ©" in pairs_of(job)[1][1]


def test_members_of_an_archive_are_files_but_mapper_raw_gets_what_was_named():
    saved(gzip.compress(tarred({"b.txt": b"2\n3\n", "a.txt": b"1\n"})), "x.tgz")
    body = """
    def mapper_init(self):
        self.count = 0
    def mapper(self, _, line):
        self.count += 1
    def mapper_final(self):
        yield jobconf_from_env("mapreduce.map.input.file").removeprefix("file://" + os.getcwd()), self.count
    """
    assert pairs_of(mr.from_("x.tgz").map_reduce(script(body)).run()) == [
        ("/x.tgz/a.txt", 1),
        ("/x.tgz/b.txt", 2),
    ]
    script(
        "    def mapper_raw(self, path, uri):\n        yield os.path.basename(path), os.path.getsize(path)"
    )
    assert pairs_of(mr.from_("x.tgz").map_reduce("job.py").run()) == [("x.tgz", os.path.getsize("x.tgz"))]
    job = mr.from_("x.tgz/*").map_reduce("job.py").run()
    assert (pairs_of(job), job.counters["Map input records"]) == ([("a.txt", 2), ("b.txt", 4)], 2)


def test_hooks_counters_settings_and_every_shape_of_step():
    body = """
    JOBCONF = {"my.flag": True, "my.name": "job"}
    def steps(self):
        return [
            MRStep(mapper=self.split),
            MRStep(combiner=self.add),
            MRStep(reducer=self.add),
            MRStep(mapper_init=self.start, mapper=self.label, jobconf={"my.name": "step"}),
        ]
    def split(self, _, line):
        self.increment_counter("lines", "a,b", 2)
        self.set_status("splitting")
        return [(word, 1) for word in line.split()]
    def add(self, word, counts):
        yield word, sum(counts)
    def start(self):
        self.marks = [jobconf_from_env(name) for name in ("my.flag", "my.name", "my.option")]
    def label(self, word, count):
        yield word, (count, self.marks, os.environ["MARK"], self.options.step_num)
    """
    job = assert_as_inline(script(body), [lines("b a b", "a b")], ["-D", "my.option=1", "--cmdenv", "MARK=x"])
    assert "status: splitting" in job.log


def test_a_last_combiner_and_reducer_hooks():
    combines = """
    def mapper(self, _, line):
        yield (line,), 1
    def combiner(self, key, counts):
        yield key, sum(counts)
    """
    assert pairs_of(mr.from_records(list("aba")).map_reduce(script(combines)).run()) == [
        (["a"], 2),
        (["b"], 1),
    ]
    totals = """
    def mapper(self, _, line):
        yield line, 1
    def reducer_init(self):
        self.groups = 0
    def reducer(self, key, values):
        self.groups += 1
    def reducer_final(self):
        yield "groups", self.groups
    """
    assert pairs_of(mr.from_(lines(*range(500))).map_reduce(script(totals)).run()) == [("groups", 500)]


def test_files_folders_and_file_arguments_reach_tasks_and_traces():
    body = """
    FILES, DIRS = ["side.txt"], ["more#data"]
    def configure_args(self):
        super().configure_args()
        self.add_file_arg("--other")
        self.add_passthru_arg("--mark")
    def mapper(self, _, line):
        paths = "side.txt", "data/deep.txt", self.options.other
        yield self.options.mark, [open(path).read() for path in paths]
    """
    path = script(body, "jobs/job.py")
    for name in "jobs/side.txt", "jobs/more/deep.txt", "my data/side.txt":
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(name)
    pipeline = mr.from_(lines("a")).map_reduce(path, conf={"mr.args": "--other 'my data/side.txt' --mark=-#"})
    expected = [("-#", ["jobs/side.txt", "jobs/more/deep.txt", "my data/side.txt"])]
    assert pairs_of(pipeline.run()) == pipeline.trace().steps[0].map_output == expected


def test_mapper_raw_gets_each_file_once_whatever_it_holds():
    Path("data.bin").write_bytes(b"\xff\n" * 100)
    body = "    def mapper_raw(self, path, uri):\n        yield os.path.basename(uri), os.path.getsize(path)"
    job = mr.from_("data.bin", split_size=50).map_reduce(script(body)).run()
    assert (pairs_of(job), job.counters["Map input records"]) == ([("data.bin", 200)], 1)
    assert "1 row" in repr(mr.from_("data.bin").map_reduce("job.py").trace())


def test_a_class_with_no_file_chains_with_python_and_pickles_its_own_classes():
    class Point:
        def __init__(self, x):
            self.x = x

    class Job(MRJob):
        INTERNAL_PROTOCOL = sys.modules["mrjob.protocol"].PickleProtocol

        def mapper(self, name, x):
            yield name, Point(x)

        def reducer(self, name, points):
            yield name, sum(point.x for point in points)

    pipeline = mr.from_records([1, 2]).map_reduce(mapper=lambda _, x: [("x", x)]).map_reduce(Job)
    assert pairs_of(pipeline.map_reduce(mapper=lambda key, n: [(key, -n)]).run()) == [("x", -3)]


FAILS = """
    def mapper(self, _, line):
        yield [line], 1
        yield [line], {1} if line == "set" else int(line)
    def reducer(self, key, values):
        yield key, 1 / sorted(values)[0]
"""


def test_failures_name_the_record_and_the_line():
    with pytest.raises(mr.JobFailed, match=r'"job\.py", line 9, in mapper') as caught:
        mr.from_(lines(1, "x")).map_reduce(script(FAILS)).run()
    assert (caught.value.file, caught.value.line, caught.value.record) == ("in.txt", 2, "x")
    pipeline = mr.from_(lines(1, 0)).map_reduce("job.py")
    with pytest.raises(mr.JobFailed, match="ZeroDivisionError") as caught:
        pipeline.run()
    assert (caught.value.key, caught.value.record) == (["0"], [1, 0])
    with pytest.raises(ZeroDivisionError):
        replay(caught.value.job.failed_step, caught.value.failure)
    with pytest.raises(mr.JobFailed, match=r"(?s)mapper_init failed.*BOOM"):
        mr.from_("in.txt").map_reduce(EXAMPLES / "mr_boom.py").run()


def test_bad_records_can_be_skipped():
    job = mr.from_(lines(1, "x", "set", 0)).map_reduce(script(FAILS), skip_bad_records=3).run()
    assert (pairs_of(job), len(job.bad_records)) == ([(["1"], 1.0)], 3)
    assert [job.counters[name] for name in RECORD_COUNTERS] == [4, 4, 2, 4, 1]


def test_an_endless_loop_is_cancelled():
    body = "    def mapper(self, _, line):\n        print('looping')\n        while True:\n            pass"
    job = mr.from_records(["a"]).map_reduce(script(body)).run(wait=False)
    eventually(lambda: "looping" in job.log)
    job.kill()
    assert job.state == "killed"
    assert len(mr.from_records(["a"]).map_reduce(EXAMPLES / "mr_wc.py").run().df) == 3


MAPS = "\n    def mapper(self, _, line): pass"


@pytest.mark.parametrize(
    ("body", "args", "message"),
    [
        ("    pass", "", "defines no mapper"),
        ("    def spark(self, a, b): pass", "", "is a SparkStep"),
        ("    def steps(self): return [JarStep('a.jar')]", "", "is a JarStep"),
        ("    def mapper_cmd(self): return 'cat'", "", "has a mapper_cmd"),
        ("    HADOOP_INPUT_FORMAT = 'a.B'" + MAPS, "", "HADOOP_INPUT_FORMAT"),
        ("    JOBCONF = {'mapred.text.key.comparator.options': '-nr'}" + MAPS, "", "group or sort"),
        (MAPS, "--typo", "unrecognized arguments: --typo"),
        (MAPS, "in.txt", "inputs do not go in args"),
        (MAPS, "--output-dir out", "for mrjob's runners"),
        (MAPS, "'open", "No closing quotation"),
    ],
)
def test_what_cannot_run_is_refused(body, args, message):
    with pytest.raises(ValueError, match=message):
        mr.from_records(["a"]).map_reduce(script(body), args=args).explain()


def test_only_mrjob_classes_take_args():
    with pytest.raises(ValueError, match="args are for an MRJob class"):
        mr.from_records([1]).map_reduce(mapper=lambda key, value: None, args="--x").explain()


def test_the_stand_ins_serve_an_import_and_then_go():
    Path("mine.py").write_text("from mrjob.job import MRJob\nfrom mrjob.compat import version_gte")
    program = """if True:
        import sys
        from mr_magics.languages.mrjob.importing import stand_ins_for
        finders = list(sys.meta_path)
        with stand_ins_for("import mine"):
            import mine
        assert mine.version_gte("2.10", "2.9") and not mine.version_gte("0.20.2", "1")
        assert not {"pipes", "distutils"} & sys.modules.keys() and sys.meta_path == finders
    """
    subprocess.run([sys.executable, "-W", "error", "-c", program], check=True, timeout=60)
