"""No part of a secret reaches a snapshot, and so a card or the history."""

import dataclasses
import io
import json
import random
import string
import typing
from pathlib import Path

import pytest

import mr_magics as mr
from mr_magics.core import secrets, settings
from mr_magics.core.counters import Counters
from mr_magics.core.errors import UsageError, brief
from mr_magics.core.snapshot import Snapshot
from mr_magics.core.task import LOG_LIMIT, Log, TaskContext
from mr_magics.core.text import ending, shortened
from mr_magics.engine.driver.monitor import Monitor
from mr_magics.engine.driver.progress import Progress
from mr_magics.history.database import Database, to_json
from mr_magics.history.recording import flush
from mr_magics.languages.hadoop import Reporter
from mr_magics.languages.java.build import JavaProgram, from_source
from mr_magics.languages.java.jvm import Printed
from mr_magics.languages.java.run import failure_in
from mr_magics.languages.javascript.session import ScriptSource
from mr_magics.programs.failures import failure_from
from tests.magics.hadoop_line import hadoop_jars_or_skip
from tests.magics.shell import shell  # noqa: F401

# ruff: noqa: F811
SECRET = "Zq7XvK2mWp9RtY4LbN8cJd3HgF6sQx1A"
AWKWARD = "Zq7X vK'2m\"Wp,9R\\tY4é\nLbN8cJd3HgF6"


@pytest.fixture(autouse=True)
def _nothing_remembered():
    yield
    secrets._remembered.clear()


def mask(text):
    return secrets.mask(text, settings.current())


def parts_shown(secret, text, length=4):
    parts = (secret[start : start + length] for start in range(len(secret) - length + 1))
    return [part for part in parts if part in text]


def filled(kind):
    """A value of this type, with the secret in every place that takes any text."""
    if dataclasses.is_dataclass(kind):
        return kind(**{name: filled(hint) for name, hint in typing.get_type_hints(kind).items()})
    if typing.get_origin(kind) is typing.Literal:
        return "running"
    if arguments := typing.get_args(kind):
        return (filled(arguments[0]),) if typing.get_origin(kind) is tuple else filled(arguments[0])
    return {str: f"a {SECRET} b", Counters: Counters({(SECRET, SECRET): 1}), int: 1, float: 1.0, bool: True}[
        kind
    ]


def test_every_field_of_a_snapshot_is_masked(monkeypatch):
    monkeypatch.setenv("PGPASSWORD", SECRET)
    first = filled(Snapshot)
    (step,) = first.steps
    phases = tuple(dataclasses.replace(phase, name="map") for phase in step.phases)
    steps = (dataclasses.replace(step, kind="map only", phases=phases),)
    monitor = Monitor(Progress(dataclasses.replace(first, id="job_1", steps=steps)), settings.current())
    running = monitor.latest
    monkeypatch.setenv("PGPASSWORD", "renewed meanwhile")
    monitor.finish("failed", f"{SECRET} renewed meanwhile")
    assert not parts_shown(SECRET, to_json(running) + to_json(monitor.latest))
    assert (monitor.latest.error, monitor.latest.steps[0].title) == ("*** ***", "a *** b")


def test_a_password_that_is_one_of_our_own_words_breaks_nothing(monkeypatch):
    for name, word in zip("ABCD", ["succeeded", "reduce", "records", "job_"], strict=True):
        monkeypatch.setenv(f"{name}_PASSWORD", word)
    job = mr.from_records([1]).map_reduce(reducer=lambda key, values: [(key, 1)]).run()
    assert (job.state, job.counters["Map input records"], job.steps[0].reduces.tasks) == ("succeeded", 1, 1)
    assert job.id.startswith("job_")


def logged(text):
    log = Log()
    log.write("x" * (LOG_LIMIT - 101) + " " + text)
    return str(log)


def stderr_tail(text):
    reporter = Reporter("reporter:", TaskContext())
    reporter.add(f"{text} {'x' * 900}\n".encode())
    return reporter.finish()


def jvm_tail(text):
    printed = Printed(io.BytesIO(f"{text} {'x' * (2**16 - 100)}".encode()))
    printed.reader.join()
    return failure_in(printed.end, "", JavaProgram([], "Main"), "ended", None).reason


CUTS = {
    "shortened": lambda text: shortened(text, 100),
    "ending": lambda text: ending(text, 100),
    "brief": lambda text: brief(f"{text} {text}"),
    "brief, of bytes in a dict": lambda text: brief({"line": f"{text} {text}".encode()}),
    "twice": lambda text: shortened(brief(f"{text} {text}"), 112),
    "a log": logged,
    "an exception": lambda text: failure_from(KeyError(f"{'x' * 1880} {text}"), "mapper").reason,
    "a command's stderr": stderr_tail,
    "the JVM's stderr": jvm_tail,
    "a stack trace": lambda text: (
        failure_in(f'Exception in thread "main" {"x" * 900} {text}', "", JavaProgram([], "M"), "", 1).reason
    ),
    "a line of JavaScript": lambda text: (
        ScriptSource(f"{'x' * 100} {text}", "a.js")
        .failure("    at f (mr-script:1:1)", "mapper", "map")
        .frames[0]
        .source
    ),
}


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize(
    ("secret", "written"),
    [
        (SECRET, "key={}"),
        (AWKWARD, "{}"),
        (None, f"postgresql://ada:{SECRET}@db/sales"),
        (None, f"ftp://ada:{SECRET[:9]},{SECRET[9:]}@db"),
        (None, f"https://store/a?sv=1&sig={SECRET}&se=2"),
    ],
    ids=[
        "plain",
        "awkward",
        "login",
        "login with a comma",
        "signature",
    ],  # pytest puts these in the environment
)
def test_no_cut_shows_part_of_a_secret(monkeypatch, cut, secret, written):
    if secret:
        monkeypatch.setenv("DB_PASSWORD", secret)
    known = secrets.Secrets(settings.current())
    for before in range(30, 110):
        text = known.mask(CUTS[cut](f"{'x' * before} {written.format(secret)} {'x' * (140 - before)}"))
        assert not parts_shown(secret or SECRET, text, 2 if secret != AWKWARD else 4), text[-300:]


def test_a_cut_that_python_makes_without_a_mark(monkeypatch):
    monkeypatch.setenv("API_TOKEN", SECRET)
    with pytest.raises(ValueError, match="invalid literal") as raised:
        int("x" * 175 + SECRET)
    assert not parts_shown(SECRET, mask(str(raised.value)))


def test_a_long_complaint_of_the_java_compiler(monkeypatch, tmp_path):
    hadoop_jars_or_skip()
    monkeypatch.setenv("API_TOKEN", SECRET)
    with pytest.raises(UsageError, match="does not compile") as raised:
        from_source(f'class A {{ int a = "{SECRET * 400}"; }}', tmp_path)
    assert not parts_shown(SECRET, str(raised.value))


@pytest.mark.parametrize(
    "name",
    [
        "PGPASSWORD",
        "OPENAI_API_KEY",
        "HF_TOKEN",
        "MAPS_KEY",
        "db_pass",
        "clientSecret",
        "token",
        "key",
        "pwd",
    ],
)
def test_a_variable_named_like_a_secret(shell, monkeypatch, name):
    with monkeypatch.context() as environment:
        environment.setenv(name, SECRET)
        assert mask(SECRET) == "***"
    assert mask(SECRET) == SECRET
    shell.names[name] = SECRET
    assert mask(SECRET) == "***"


@pytest.mark.parametrize(
    "variables",
    [
        {"config": {"db": {"user": "ada", "password": SECRET}}},
        {"API_KEYS": ["another one", SECRET]},
        {"password": SECRET.encode()},
        {"DATABASE_URL": f"postgresql://ada:{SECRET}@db/sales"},
        {"odbc": f"Server=db;Uid=ada;Pwd={SECRET};"},
        {"account": json.dumps({"private_key": f"BEGIN\n{SECRET}\nEND"})},
    ],
)
def test_a_secret_inside_a_variable(shell, variables):
    shell.names.update(variables)
    assert mask(f"{SECRET} ada") == "*** ada"


def test_ordinary_variables_are_not_taken_for_secrets(shell, tmp_path):
    ordinary = {
        "key": "USW00094728",
        "token": "elephant",
        "sort_key": "customer_last_name",
        "keyword": "abc12345",
        "s3_key": "logs/2024/01/access.csv",
        "tokenizer": "bert-base-uncased",
        "monkey": "capuchin12",
        "password_file": "secrets.txt",
        "CREDENTIALS": str(tmp_path),
        "secretary": "Moneypenny",
    }
    shell.names.update(
        ordinary, tokens=["elephant"], conn_str="AccountKey=abcd;EndpointSuffix=core.windows.net"
    )
    text = " ".join([*ordinary.values(), "abfs://box@a.blob.core.windows.net/x"])
    assert mask(text) == text


def stored():
    flush()
    return Database().path.read_bytes().decode("latin-1")


def fresh_secret():
    return "Q9" + "".join(random.choices(string.ascii_letters, k=30))


def test_the_history_keeps_a_line_as_typed(shell, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", secret := fresh_secret())
    shell.names.update(plain=(plain := fresh_secret()), folder="words")
    line = "%hadoop jar hadoop-streaming.jar -input $folder -output out"
    line += ' -mapper "env A=$PGPASSWORD tool --token $plain"'
    line += " -D mapred.map.max.attempts=1 -cmdenv DB_PASSWORD="
    literal = fresh_secret()
    failed = shell.error(line + literal).job
    assert failed.snapshot.source == line + "***"
    assert failed.steps[0].title == "env A=*** tool --token ***"
    Path("job.py").write_text("def mapper(key, line, context):\n    print(dict(context.conf))\n")
    line = "%mapreduce $folder --script job.py -D pw=$PGPASSWORD -D api.key="
    shell.value(line + (other := fresh_secret()))
    assert mr.last_job().snapshot.source.startswith(line + "***\ndef mapper")
    assert "'pw': '***'" in mr.last_job().log
    assert not any(parts_shown(one, stored(), 8) for one in (secret, plain, literal, other))


def test_a_notebooks_secret_in_a_failure(shell):
    shell.names["OPENAI_API_KEY"] = secret = fresh_secret()
    error = shell.error("""%%mapreduce words
def mapper(key, line, context):
    print(OPENAI_API_KEY)
    context.count("keys", OPENAI_API_KEY)
    yield OPENAI_API_KEY, "x" * 80 + OPENAI_API_KEY + "x" * 200
def reducer(key, values):
    raise PermissionError(f"Incorrect key: {key}")""")
    assert "Incorrect key: ***" in str(error)
    assert not parts_shown(secret, shell.out + shell.err + shell.text("%mr log") + stored(), 8)
    shell.error("%%mapreduce words --take $OPENAI_API_KEY\ndef mapper(key, line): pass")
    assert "'***' is not a whole number" in shell.out
