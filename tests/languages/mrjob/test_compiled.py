"""Compiled methods give what mrjob's inline runner gives, with the safety net off."""

import json

import pytest

import mr_magics as mr
from tests.languages.mrjob.test_mrjob import assert_as_inline, folder_bytes, lines, run_inline, script
from tests.oracle import pairs_of

UNVERIFIED = {"mr.compile.verify": "false"}
RATINGS = ["7,4,é", '10,1,a"b', "7,2,\U0001f600\x7f", "9,5,a\\b", "10,3,é", "-1,0,"]


def compiled(body, texts=RATINGS, args=(), folds=None):
    job = assert_as_inline(script(body), [lines(*texts)], args, conf=UNVERIFIED)
    ran = [line for step in job.steps for line in step.functions]
    assert all(": compiled" in line and "interpreted" not in line for line in ran), ran
    assert folds is None or any("folds" in line for line in ran) == folds
    return job


def test_keys_and_values_take_the_form_that_json_gives_them():
    compiled("""
    def mapper(self, _, line):
        film, stars, name = line.split(",")
        yield int(film), (int(stars), (name, None))
        yield name, {int(stars): (1.5, True), "a": [film]}
        yield (name, int(stars) / 2, [True]), list(name)
        yield {"k": name}, tuple(film)
    def reducer(self, key, values):
        yield [key], sorted(map(repr, values))
    """)


@pytest.mark.parametrize(
    ("reducer", "folds"),
    [
        ("yield key, sum(stars for stars, _ in values)", True),
        ("yield key, max(values)", True),
        ("all_ = list(values); yield key, sum(v[0] for v in all_) / len(all_)", True),
        ("yield key, (sum(v[0] for v in values), sum(1 for _ in values))", False),
        ("yield key, [len(list(values)) for _ in range(2)]", False),
        ("yield next(values)[::-1], [v + [1] for v in values]", False),
        ("yield key, [(n * 2, name.upper(), type(v) is list) for v in values for n, name in [v]]", False),
        ("yield from ((v[1], v) for v in sorted(values))", False),
    ],
)
def test_values_are_lists_that_come_once(reducer, folds):
    body = f"""
    def mapper(self, _, line):
        film, stars, name = line.split(",")
        yield film, (int(stars), name)
    def reducer(self, key, values):
        {reducer}
    """
    compiled(body, [line for line in RATINGS if not line.startswith(("9", "-"))] + ["9,5,z"], folds=folds)


def test_values_have_no_length():
    body = """
    def mapper(self, _, line):
        yield line, 1
    def reducer(self, key, values):
        yield key, len(values)
    """
    with pytest.raises(mr.JobFailed, match="has no len"):
        mr.from_(lines("a")).map_reduce(script(body), conf=UNVERIFIED).run()


def test_options_constants_helpers_state_counters_and_settings():
    body = """
    SORT_VALUES, SKIPPED = True, {"9"}
    def configure_args(self):
        super().configure_args()
        self.add_passthru_arg("--least", type=int)
    def steps(self):
        return [
            MRStep(mapper=self.parse, reducer=self.rank),
            MRStep(mapper_init=self.start, mapper=self.keep, mapper_final=self.end),
            MRStep(reducer=self.total),
        ]
    def is_wanted(self, film, stars):
        return film not in self.SKIPPED and int(stars) >= self.options.least
    def parse(self, _, line):
        film, stars, name = line.split(",")
        self.increment_counter("films", f"film,{film}", amount=int(stars))
        file = os.path.basename(jobconf_from_env("mapreduce.map.input.file"))
        if self.is_wanted(film, stars):
            yield (film, os.environ["MARK"], os.getenv("NO_MARK", "?")), (int(stars) * 5, name, file)
    def rank(self, key, values):
        yield key[0], (key, list(values))
    def start(self):
        self.seen = {}
    def keep(self, film, both):
        self.seen[film] = self.seen.get(film, 0) + len(both[1])
        yield "ranked", repr(both)
    def end(self):
        yield from self.seen.items()
    def total(self, key, values):
        yield key, list(values)
    """
    compiled(body, args=["--least", "1", "--cmdenv", "MARK=x"])


def test_each_split_has_an_instance_of_its_own():
    body = """
    count = 0
    def mapper(self, _, line):
        self.count += 1
        self.options.step_num += 1
        yield self.count, (self.options.step_num, os.environ["mapreduce_map_input_start"])
    """
    job = mr.from_(lines(*"abcd"), split_size=4).map_reduce(script(body), conf=UNVERIFIED).run()
    assert pairs_of(job) == [(n, [n, start]) for start in "04" for n in (1, 2)]
    assert job.counters["Map records interpreted"] == 0


@pytest.mark.parametrize("combined", ["key, sum(values)", "key[::-1], max(values) + 0.5"])
def test_a_combiner_may_change_keys(combined):
    body = f"""
    def mapper(self, _, line):
        yield line, len(line)
    def combiner(self, key, values):
        yield {combined}
    def reducer(self, key, values):
        yield key, max(values) if "-" in key else sum(values)
    """
    compiled(body, ["ab", "ba", "c", "az"])


@pytest.mark.parametrize("name", ["JSON", "JSONValue", "Text", "TextValue"])
def test_input_and_output_protocols(name):
    body = f"""
    INPUT_PROTOCOL = OUTPUT_PROTOCOL = protocol.{name}Protocol
    def mapper(self, key, value):
        yield key, value
    """
    values = [{"a": [1.5, None, "é\n"], "": 1e22}, "\u2028", 2**62, float("inf")]
    texts = [json.dumps(value) if name == "JSONValue" else f'"é"\t{json.dumps(value)}' for value in values]
    compiled(body, texts)
    job = mr.from_("in.txt").map_reduce("job.py", conf=UNVERIFIED).to("out")
    assert folder_bytes("out") == run_inline("job.py", ["in.txt"])[1]
    assert job.counters["Map records interpreted"] == 0


def test_explain_and_the_job_name_a_protocol_that_is_interpreted():
    body = """
    OUTPUT_PROTOCOL = protocol.ReprProtocol
    def mapper(self, _, line):
        yield line, 1
    def reducer(self, key, values):
        yield key, sum(values)
    """
    text = mr.from_(lines("a")).map_reduce(script(body)).explain()
    assert "mapper: compiled" in text and "its protocol is ReprProtocol" in text
    assert assert_as_inline("job.py", ["in.txt"]).counters["Reduce groups interpreted"] == 1
