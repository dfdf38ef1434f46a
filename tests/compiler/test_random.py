"""Random programs on hostile text, against the plain loop, with the safety net off."""

import random

import pytest

from tests.compiler import random_programs as randomly
from tests.compiler.harness import THOROUGHNESS, check_mapper, check_reducer

pytestmark = pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::FutureWarning")


def mapper_share(text, lines):
    """Asserts exactness. Returns the share of the lines that ran compiled, of those that raise nothing."""
    outcome = check_mapper(text, lines)
    return (len(lines) - outcome.interpreted + 1) / (len(lines) - len(outcome.errors) + 1)


def hostile_lines(rng):
    return [randomly.hostile_text(rng) for _ in range(rng.choice([30, 30, 30, 250]))]


def one_expression(rng):
    statement = randomly.Writer(rng).fill("yield <key>, <value>", {"line": "str", "key": "int"})
    return mapper_share(f"{randomly.PRELUDE}def mapper(key, line):\n    {statement}", hostile_lines(rng))


def whole_mapper(rng):
    return mapper_share(randomly.mapper(rng), hostile_lines(rng))


def mapper_with_state(rng):
    return mapper_share(randomly.stateful_mapper(rng), hostile_lines(rng))


def whole_reducer(rng):
    def value():
        return rng.choice(randomly.WORDS), rng.choice([0, 1, 2, 3, 5, -4, 100, rng.choice([7, 2**62])])

    grouped = {randomly.hostile_text(rng): [value() for _ in range(rng.randint(1, 6))] for _ in range(30)}
    outcome = check_reducer(randomly.reducer(rng), grouped)
    return (len(grouped) - outcome.interpreted + 1) / (len(grouped) - len(outcome.errors) + 1)


def one_pattern(rng):
    uses = [
        *(f"if m := P.{how}(line): yield m.span(), m.groups()" for how in ("match", "search", "fullmatch")),
        *(f"yield 1, P.{call}" for call in ("findall(line)", "split(line)", "sub('$1', line)")),
    ]
    likely = ["".join(rng.choices('aaabb ,1"=é.\n', k=rng.randrange(9))) for _ in range(200)]
    text = f"P = re.compile({randomly.pattern(rng)!r})\ndef mapper(key, line):\n    {rng.choice(uses)}"
    return mapper_share(text, hostile_lines(rng)[:100] + likely)


@pytest.mark.parametrize(
    ("check", "count"),
    [
        (one_expression, 60),
        (whole_mapper, 15),
        (mapper_with_state, 15),
        (whole_reducer, 15),
        (one_pattern, 80),
    ],
)
def test_random_programs_are_exact(check, count):
    shares = [check(random.Random(seed)) for seed in range(count * THOROUGHNESS)]
    assert sum(shares) / len(shares) > 0.8  # or the test would only compare the interpreter with itself
