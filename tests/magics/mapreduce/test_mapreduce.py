import re
from pathlib import Path

import IPython
import pytest
from IPython.core.completer import provisionalcompleter

import mr_magics as mr
from mr_magics.core.errors import UsageError
from mr_magics.magics.mapreduce.options import OPTIONS, spelled
from tests.magics.shell import WORD_COUNT, shell  # noqa: F401

# ruff: noqa: F811
COUNTS = [["fig", 3], ["pear", 1], ["plum", 2]]
CELL = "Cell In[1]" if IPython.version_info >= (8,) else '"'  # IPython 7 gives a cell's file, in quotes


def test_the_first_notebook(shell):
    line = '%%mapreduce words --schema "word, count:long" --order-by "count DESC" --take 2'
    line += " --into top --chart bar"
    frame = shell.value(line + WORD_COUNT)
    assert frame is shell.names["top"]
    assert frame.to_dict("list") == {"word": ["fig", "plum"], "count": [3, 2]}
    assert shell.out.index("count by word") < shell.out.index("Out[")
    assert "words: succeeded" in shell.err
    assert "mapper compiled, reducer compiled · local cluster" in shell.err
    assert mr.last_job().snapshot.source.strip() == (line + WORD_COUNT).strip()


def test_the_body_runs_like_any_cell(shell):
    shell.value("%%mapreduce words\nimport inspect\nwhere = %pwd\n" + WORD_COUNT)
    assert shell.names["where"] == str(Path.cwd())
    assert shell.value("inspect.getsource(reducer)") in WORD_COUNT


def test_only_what_the_body_binds_counts(shell):
    shell.value("%%mapreduce words" + WORD_COUNT)
    assert len(shell.value("%%mapreduce words\nmapper = mapper")) == 6
    assert "map only" in shell.err
    assert shell.value("%%mapreduce words\nmapper, reducer = mapper, reducer").values.tolist() == COUNTS
    assert "mapper = maper" in str(shell.error("%%mapreduce words\ndef maper(key, line): yield line, 1"))


def test_steps_jobs_pipelines_and_frames(shell):
    job = shell.value("%%mapreduce words -o out --reducers 2 --into job" + WORD_COUNT)
    assert job is shell.names["job"] is mr.last_job()
    assert sorted(path.name for path in Path("out").glob("[!.]*")) == ["_SUCCESS", "part-00000", "part-00001"]
    steps = """
import mr_magics as mr
steps = [mr.Step(mapper=lambda word, n: [(len(word), n)]), mr.Step(reducer=reducer)]"""
    assert shell.value('%%mapreduce $job --schema "length, n"' + steps).to_dict("list") == {
        "length": [3, 4],
        "n": [3, 3],
    }
    shell.value("pipeline, frame = mr.from_(job), job.df")
    assert shell.value("%mapreduce $pipeline --take 1").values.tolist() == COUNTS[:1]
    rows = shell.value("%%mapreduce $frame\ndef mapper(i, row): yield i, row['key']")
    assert rows.value.tolist() == ["fig", "pear", "plum"]


def test_a_script_in_the_background(shell):
    Path("count.py").write_text(WORD_COUNT)
    job = shell.value("%mapreduce words --script count.py --background --name 'my count'")
    assert (job.df.values.tolist(), job.name) == (COUNTS, "my count")


def test_reading_options_settings_and_side_files(shell):
    Path("my data").mkdir()
    Path("my data/x.txt").write_bytes("title\nb;2\nné;1\nb;x\nb;1\n".encode("latin-1"))
    Path("side.txt").write_text("10")
    shell.names["p"] = "my data/x.txt"
    frame = shell.value("""%%mapreduce $p --encoding latin-1 --skip-lines 1 --delimiter ; --columns k,v \\
    --skip-bad-records 1 --sort-values -D plus=5 --files side.txt
def mapper(key, row, context):
    yield row["k"], int(row["v"]) * int(open("side.txt").read()) + int(context.conf["plus"])
def reducer(key, values):
    yield key, list(values)""")
    assert frame.values.tolist() == [["b", [15, 25]], ["né", [15]]]
    assert "1 bad record" in shell.err


def test_explain_and_trace_run_no_job(shell):
    before = len(mr.jobs())
    assert "mapper: compiled" in shell.value("%%mapreduce words --explain" + WORD_COUNT)
    trace = shell.value("%%mapreduce --trace 1 words -o out --into t" + WORD_COUNT)
    assert trace is shell.names["t"]
    assert "('fig', [1, 1])" in shell.out and "('fig', 2)" in shell.out
    assert len(mr.jobs()) == before and not Path("out").exists()


def test_other_languages(shell):
    script = "function map(key, line, context) { context.write(line.length, 1); }"
    assert shell.value(f"%%mapreduce words --lang js\n{script}").values.tolist() == [[12, 1], [13, 1]]
    frame = shell.value("""%%mapreduce words --args "--word fig"
from mrjob.job import MRJob

class Find(MRJob):
    def configure_args(self):
        super().configure_args()
        self.add_passthru_arg("--word")

    def mapper(self, _, line):
        yield self.options.word, line.count(self.options.word)

if __name__ == "__main__":
    Find.run()""")
    assert frame.values.tolist() == [["fig", 2], ["fig", 1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "name an input"),
        ("$typo", "$typo is not defined"),
        ("words --shema a,b", "did you mean --schema?"),
        ("words -output x", "did you mean --output?"),
        ("words --take", "needs a value"),
        ("words --take many", "not a whole number"),
        ("words --take 1 --take 2", "given twice"),
        ("words --schema a:lung,b", "lung"),
        ("words --schema a,b --order-by c", "order_by column 'c'"),
        ("words --schema a,b --chart bar --y c", "chart column 'c'"),
        ("words --chart donut", "bar, barh, line, pie"),
        ("words --into 2x", "name of a variable"),
        ("words --overwrite", "needs --output"),
        ("words -o out --output-format xml", "text, csv, jsonl, parquet"),
        ("words -D flag", "name=value"),
        ("words --lang cobol", "python, js, java"),
        ("words --lang java --trace", "does not apply to Java"),
        ("words --script x.py", "with one %"),
    ],
)
def test_a_bad_line_is_one_line_and_the_body_does_not_run(shell, options, message):
    assert isinstance(shell.error(f"%%mapreduce {options}\nran = True"), UsageError)
    assert message in shell.out and shell.out.count("\n") == 1
    assert "ran" not in shell.names


@pytest.mark.parametrize(
    ("cell", "kind"),
    [
        ("%%mapreduce nowhere" + WORD_COUNT, FileNotFoundError),
        ("%%mapreduce words/a.txt -o ../ " + WORD_COUNT, OSError | UsageError),
        ("%mapreduce words", UsageError),
        ("%hdfs cat nowhere", FileNotFoundError),
        ("%hdfs browse nowhere", FileNotFoundError),
        ("%hadoop fs -ls $typo", UsageError),
    ],
)
def test_other_mistakes_are_one_line(shell, cell, kind):
    assert isinstance(shell.error(cell), kind)
    assert shell.out.count("\n") == 1


@pytest.mark.parametrize(
    ("start", "advice"),
    [
        ("%%mapreduce Word", "did you mean 'words'?"),
        ("%%mapreduce words --limit 3", "did you mean --take?"),
        ("%%mapreduce words --sort value", "did you mean --order-by?"),
        ("# counts words\n%%mapreduce words", "must be the first line"),
    ],
)
def test_a_slip_gets_the_right_advice(shell, start, advice):
    shell.error(start + WORD_COUNT)
    assert advice in shell.out and shell.out.count("\n") == 1


def test_a_failure_names_the_line_that_the_user_sees(shell):
    error = shell.error(
        "%%mapreduce words \\\n  --take 1\n\n\ndef mapper(key, line):\n    yield int(line), 1"
    )
    assert isinstance(error, mr.JobFailed) and (error.line, error.record) == (1, "fig plum fig")
    assert f"{CELL}, line 6, in mapper\n    yield int(line), 1" in shell.out
    assert shell.out.count("\n") <= 10 and (shell.out + shell.err).count("ValueError") == 1
    assert "%mr debug replays this record" in shell.out


@pytest.mark.parametrize(
    ("cell", "ending"),
    [
        ("%%mapreduce words\nx = 1\nx / 0", "ZeroDivisionError"),
        ("%%mapreduce words\nx = 1\ndef mapper(:", "SyntaxError"),
        ("%%mapreduce words --trace\ndef mapper(key, line):\n    yield int(line), 1", "ValueError"),
    ],
)
def test_a_traceback_has_only_the_users_frames(shell, cell, ending):
    shell.error(cell)
    is_marked = IPython.version_info < (8,) and "----> 3" in shell.out
    assert (f"{CELL}, line 3" in shell.out or is_marked) and ending in shell.out
    assert not re.search(r"\.py\b|run_cell_magic", shell.out)


def test_the_jar_is_not_expanded_but_the_rest_is(shell):
    shell.names["source"] = "words"
    jar = "$HADOOP_HOME_UNSET/share/hadoop-streaming-*.jar"
    shell.value(f"%hadoop jar {jar} \\\n -input $source -output out -mapper cat -numReduceTasks 0")
    assert "fig plum fig" in shell.text("%hadoop fs -cat out/part-*")


def test_help_lists_every_option(shell):
    text = shell.text("%%mapreduce?")
    assert [name for name in OPTIONS if spelled(name) not in text] == []
    assert "def mapper" in shell.text("%mapreduce --help")


@pytest.mark.parametrize(
    ("line", "completed"),
    [
        ("%hdfs cat words/", ["%hdfs cat words/a.txt"]),
        ("x = %hdfs ls 'my d", ["x = %hdfs ls 'my data/'"]),
        ("%hadoop fs -mkd", ["%hadoop fs -mkdir"]),
        ("%%mapreduce wo", ["%%mapreduce words/"]),
        ("%%mapreduce words --ord", ["%%mapreduce words --order-by"]),
        ("%%mapreduce words --chart ba", ["%%mapreduce words --chart bar", "%%mapreduce words --chart barh"]),
        ("%mr config default", ["%mr config default_fs="]),
    ],
)
def test_tab_completion(shell, line, completed):
    Path("my data").mkdir()
    with provisionalcompleter():
        found = list(shell.ipython.Completer.completions(line, len(line)))
    assert [line[: one.start] + one.text for one in found] == completed


@pytest.mark.parametrize("option", ["--order-by value DESC", "--schema word, count"])
def test_a_value_with_a_space_asks_for_quotes(shell, option):
    name, value = option.split(" ", 1)
    error = shell.error(f"%%mapreduce words {option}{WORD_COUNT}")
    assert str(error) == f'put the value of {name} in quotes: "{value}"'


def test_a_record_is_shown_in_the_order_of_its_columns(shell):
    Path("a.csv").write_text("z,a\n1,2\n")
    error = shell.error("%%mapreduce a.csv --format csv\ndef mapper(key, row):\n    yield row['b'], 1")
    assert "record: {'z': '1', 'a': '2'}" in str(error)


NUMBERING = """
def worker_init():
    global prefix
    prefix = "#"
lines = 0
def mapper(key, line):
    global lines
    lines += 1
    yield key, prefix + str(lines)
"""


def test_state_and_worker_init_in_a_cell(shell):
    assert shell.value("%%mapreduce words --split-size 13" + NUMBERING)["value"].tolist() == ["#1", "#2"]
    assert "changes lines" in shell.err and "--state split" in shell.err
    steps = NUMBERING + "import mr_magics as mr\nsteps = [mr.Step(mapper=mapper), mr.Step()]"
    assert (
        shell.value("%%mapreduce words --split-size 12 --state split" + steps)["value"].tolist() == ["#1"] * 2
    )
    assert shell.names["lines"] == 0 and "prefix" not in shell.names


@pytest.mark.parametrize(
    ("extra", "advice"),
    [
        ("def partitioner(key, n): return 0", "no partitioner.*sorted ranges"),
        ("partitioner = 'KeyFieldBasedPartitioner'", "no partitioner"),
        ("def setup(): pass", "name it mapper_init"),
        ("def combiner_final(): pass", "no hooks"),
        ("import mr_magics as mr\nsteps = [mr.Step(mapper=mapper)]", "steps leaves out reducer"),
    ],
)
def test_a_function_that_would_never_be_called_is_refused(shell, extra, advice):
    assert re.search(advice, str(shell.error(f"%%mapreduce words{WORD_COUNT}{extra}")))


@pytest.mark.parametrize(
    "setting",
    [
        "mapred.textoutputformat.separator=,",
        "mapreduce.output.fileoutputformat.compress=true",
        "mapreduce.partition.keycomparator.options=-nr",
        "stream.num.map.output.key.fields=2",
        "mapreduce.job.partitioner.class=Mine",
    ],
)
@pytest.mark.parametrize(
    "body", [WORD_COUNT, " --lang js\nfunction map(key, line, context) {}"], ids=["py", "js"]
)
def test_a_hadoop_property_that_would_change_the_result_is_refused(shell, setting, body):
    assert "would change the result" in str(shell.error(f"%%mapreduce words -D '{setting}'{body}"))


def test_other_hadoop_properties_are_honoured_or_logged(shell):
    settings = "-D mapred.reduce.tasks=3 -D mapreduce.job.name=tally -D mapreduce.map.memory.mb=9 -D mine=1"
    job = shell.value(f"%%mapreduce words -o out {settings}{WORD_COUNT}")
    assert (job.name, len(list(Path("out").glob("part-*")))) == ("tally", 3)
    assert job.log == "Ignored mapreduce.map.memory.mb, which has no effect here\n"


def test_trace_and_debug_have_the_jobs_files(shell):
    Path("side").mkdir()
    Path("side/stop.txt").write_text("fig")
    body = "\ndef mapper(key, line):\n    yield key, {'fig': 1}[open('stop.txt').read() + 'x' * key]"
    assert shell.value("%%mapreduce words --files side/stop.txt --trace 1" + body).df["value"].tolist() == [1]
    shell.error("%%mapreduce words --files side/stop.txt" + body)
    assert isinstance(shell.error("%mr debug"), KeyError)
    assert Path("side").is_dir()


def test_options_for_reading_apply_to_a_pipeline_or_are_refused(shell):
    shell.names.update(lines=mr.from_("words"), counted=mr.from_("words").map_reduce())
    assert shell.value("%%mapreduce $lines --split-size 13 -o out" + WORD_COUNT).steps[0].maps.tasks == 3
    assert "no input here is a path" in str(shell.error("%%mapreduce $lines --format csv" + WORD_COUNT))
    assert "has steps" in str(shell.error("%%mapreduce $counted --split-size 13" + WORD_COUNT))


def test_a_trace_or_a_wrong_chart_column_costs_no_result(shell):
    top = shell.value("%%mapreduce words --into top --chart bar --color key" + WORD_COUNT)
    assert "left as it is" in shell.text("%%mapreduce words --into top --trace" + WORD_COUNT)
    assert shell.names["top"] is top
    assert "wrod" in str(shell.error("%%mapreduce words --chart hist --x wrod" + WORD_COUNT))
    assert "plum" in shell.out
