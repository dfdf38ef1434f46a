"""Random programs on hostile text, against the plain loop, with the safety net off."""

import random

import pytest

from mr_magics import counters
from mr_magics.compiler import compile_mapper
from mr_magics.programs.python import PythonMapper
from tests.compiler import random_programs as randomly
from tests.compiler.harness import TEXT, batch_of, cell, check_reducer, plain_loop, run, unverified_task

pytestmark = pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::FutureWarning")


def native_share(text, lines):
    """Asserts exactness. Returns the share of the lines that the compiled code handled."""
    function, task = cell(text)["mapper"], unverified_task()
    program = compile_mapper(PythonMapper(function), TEXT)
    assert "the compiler met" not in program.explain()
    outcome = run(program, [batch_of(lines)], task)
    assert outcome == plain_loop(function, enumerate(lines)), text.removeprefix(randomly.PRELUDE)
    assert not str(task.log), text.removeprefix(randomly.PRELUDE)
    return 1 - task.counters[counters.MAP_INTERPRETED_RECORDS] / len(lines)


def hostile_lines(rng):
    return [randomly.hostile_text(rng) for _ in range(rng.choice([30, 30, 30, 250]))]


def one_expression(rng):
    statement = randomly.Writer(rng).fill("yield <key>, <value>", {"line": "str", "key": "int"})
    return f"{randomly.PRELUDE}def mapper(key, line):\n    {statement}", hostile_lines(rng)


def whole_mapper(rng):
    return randomly.mapper(rng), hostile_lines(rng)


def one_pattern(rng):
    use = rng.choice(
        [
            *(f"if m := P.{how}(line): yield m[0], m.groups()" for how in ("match", "search", "fullmatch")),
            *(f"yield 1, P.{call}" for call in ("findall(line)", "split(line)", "sub('$1', line)")),
        ]
    )
    likely = ["".join(rng.choices('aaabb ,1"=é.', k=rng.randrange(9))) for _ in range(100)]
    text = f"P = re.compile({randomly.pattern(rng)!r})\ndef mapper(key, line):\n    {use}"
    return text, hostile_lines(rng)[:100] + likely


@pytest.mark.parametrize(
    ("make", "count", "least_share"),
    [(one_expression, 500, 0.6), (whole_mapper, 150, 0.3), (one_pattern, 500, 0.7)],
)
def test_random_mappers_are_exact(make, count, least_share):
    shares = [native_share(*make(random.Random(seed))) for seed in range(count)]
    assert sum(shares) / count > least_share  # or the test would only compare the interpreter with itself


@pytest.mark.parametrize("expression", ["int(line)", "float(line)", "int(float(line))"])
def test_random_numerals_are_read_as_python_reads_them(expression):
    rng = random.Random(0)
    pieces = [*"0123456789" * 2, *"+-..eE_ xd", "inf", "nan", "0" * 20, "9" * 18, "e-32", "e30"]
    lines = ["".join(rng.choices(pieces, k=rng.randint(1, 4))) for _ in range(5000)]
    lines += ["0" * 5000 + "1", str(2**63), repr(2.0**63), repr(-(2.0**63))]
    text = f"def mapper(key, line):\n    yield key, {expression}"
    shares = [native_share(text, lines[i : i + 250]) for i in range(0, len(lines), 250)]
    assert min(shares[:-1]) > 0.25


def test_random_reducers_are_exact():
    explained = []
    for rng in map(random.Random, range(60)):
        numbers = [0, 1, 2, 3, 5, -4, 100, rng.choice([7, 2**62])]
        grouped = {randomly.hostile_text(rng): rng.choices(numbers, k=rng.randint(1, 6)) for _ in range(4)}
        explained.append(check_reducer(randomly.reducer(rng), grouped).explain())
    assert sum(text.startswith("compiled") for text in explained) > 40
