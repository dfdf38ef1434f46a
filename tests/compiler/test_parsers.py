"""Numbers, dates, JSON and CSV, read and written as the standard library does, from mangled input."""

import json
import random
import struct
from datetime import datetime, timedelta, timezone

import pytest

from tests.compiler.harness import THOROUGHNESS, check_mapper, define
from tests.compiler.random_programs import WORDS, hostile_text

COUNT = 4000 * THOROUGHNESS
_AT_ONCE = 4100  # after more that fail their guards, Python would take all the rest


def check(expression, values, least_share=0.9):
    caught = "(ValueError, StopIteration, OverflowError) as error"
    body = f"try:\n    yield key, ({expression})\nexcept json.JSONDecodeError:\n    yield 1, 1\n"
    body += f"except {caught}:\n    pass"
    for start in range(0, len(values), _AT_ONCE):
        outcome = check_mapper(define(body, "mapper(key, v)"), part := values[start : start + _AT_ONCE])
        assert outcome.interpreted <= len(part) * (1 - least_share), outcome.blames
        assert len(outcome.pairs) > len(part) / 10


def mangled(rng, text, alphabet):
    characters = list(text)
    for _ in range(rng.choice([0, 0, 1, 1, 2])):
        at = rng.randint(0, len(characters))
        characters[at : at + rng.choice([0, 1, 1, 3])] = rng.choices(alphabet, k=rng.choice([0, 1, 1]))
    return "".join(characters)


def any_float(rng):
    return rng.choice(
        [
            struct.unpack("d", rng.randbytes(8))[0],
            rng.random() * 10 ** rng.randint(-70, 70),
            round(rng.uniform(-1, 1) * 10 ** rng.randint(-5, 17), rng.randint(0, 8)),
            rng.randrange(10**6) / 2 ** rng.randint(1, 12),  # halves, which must round to even
        ]
    )


@pytest.mark.parametrize("expression", ["int(v)", "float(v)", "float(v.encode())"])
def test_numerals(expression):
    rng = random.Random(0)
    pieces = [*"0123456789" * 3, *"+-..eE_ xd\0٣\x1c", "inf", "nan", "0" * 20, "9" * 18, "e-32", "e30"]
    lines = ["".join(rng.choices(pieces, k=rng.randint(1, 4))) for _ in range(COUNT)]
    check(expression, [*lines, "0" * 5000 + "1", str(2**63), str(-(2**63)), repr(2.0**63)], 0.85)


def test_decimals_are_correctly_rounded():
    rng = random.Random(0)
    lines = [f"{any_float(rng):.{rng.randint(0, 20)}{rng.choice('efg')}}"[:40] for _ in range(COUNT)]
    halfway = (2 * rng.randrange(2**52, 2**53) + 1 << rng.randrange(10) for _ in range(COUNT // 4))
    lines += (
        f"{number + rng.randint(-1, 1)}e{rng.choice([0, 0, rng.randint(-70, 70)])}" for number in halfway
    )
    check("float(v)", lines, 1)


def test_floats_are_written_and_rounded():
    rng = random.Random(0)
    values = [(any_float(rng), rng.randint(0, 18)) for _ in range(COUNT)]
    check("str(v[0]), round(*v), f'{v[0]:.0f} {v[0]:.2f} {v[0]:,.7f} {v[0]:.18f}'", values, 1)


def any_moment(rng):
    seconds = rng.choice([rng.randrange(315 * 10**9), rng.randrange(62 * 10**9, 64 * 10**9)])
    zone = timezone(timedelta(minutes=rng.choice([0, 330, -210, rng.randint(-1439, 1439)])))
    return datetime(1, 1, 2, tzinfo=zone) + timedelta(
        seconds=seconds, microseconds=rng.choice([0, 120_000, 7])
    )


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%d/%b/%Y:%H:%M:%S %z",
        "%Y%m%d%H%M",
        "%m/%d/%y %H:%M:%S.%f",
        "%m%d%Y",
        "%H%M%S%f %%",
        "%A %I %p",
    ],
)
def test_strptime(form):
    rng = random.Random(0)
    lines = [mangled(rng, any_moment(rng).strftime(form), "0011223369 :-+Zz.jJ٣") for _ in range(COUNT)]
    check(f"datetime.strptime(v, {form!r})", lines, 0.98)


@pytest.mark.parametrize("cls", ["date", "datetime"])
def test_iso_dates(cls):
    rng = random.Random(0)
    texts = (any_moment(rng).isoformat(rng.choice("T ")) for _ in range(COUNT))
    lines = [mangled(rng, text[: rng.choice([10, 10, 16, 19, 99, 99])], "00129 :-+ZT.,W") for text in texts]
    check(f"{cls}.fromisoformat(v)", lines, 0.98)


def test_dates_are_taken_apart_and_written():
    rng = random.Random(0)
    parts = (
        "v.year, v.month, v.day, v.weekday(), v.strftime('%Y %y%m%d %j %w %H%M%S%f'), str(v), v.timestamp()"
    )
    check(parts, [any_moment(rng) for _ in range(COUNT)], 0.1)


@pytest.mark.parametrize("zone", ["UTC", "America/St_Johns", "Australia/Lord_Howe"])
def test_local_times_follow_the_zone(zone, local_zone):
    local_zone(zone)
    rng = random.Random(0)
    stamps = [
        rng.choice([1_678_500_000, 1_680_300_000, 1_699_100_000]) + rng.random() * 4e5 for _ in range(COUNT)
    ]
    check("(d := datetime.fromtimestamp(v)), d.timestamp(), date.fromtimestamp(v)", stamps, 0.9)


def any_json(rng, depth=3):
    match rng.randrange(8 if depth else 5):
        case 0:
            return rng.choice([None, True, False, 0, -7, 2**63 - 1, 10**18])
        case 1:
            return any_float(rng)
        case 2 | 3 | 4:
            return hostile_text(rng)
        case 5:
            return [any_json(rng, depth - 1) for _ in range(rng.randrange(6))]
    return {rng.choice(WORDS[:15]): any_json(rng, depth - 1) for _ in range(rng.choice([0, 1, 3, 12]))}


@pytest.mark.parametrize(
    "expression",
    ["json.loads(v)", "(d := json.loads(v)) and isinstance(d, dict) and (d.get('a'), 'b' in d, len(d))"],
)
def test_json(expression):
    rng = random.Random(0)
    spacings = [None, (",", ":"), (" ,\t", "\r: ")]
    texts = (
        json.dumps(any_json(rng), ensure_ascii=rng.random() < 0.5, separators=rng.choice(spacings))
        for _ in range(COUNT)
    )
    lines = [mangled(rng, text, [*'"\\{}[],:u0d8e-+.E \n\ufeff', '"a":1,', "null", "NaN"]) for text in texts]
    check(
        expression, [*lines, "[" * 200 + "]" * 200, '"\\ud800"', "1" * 5000, "-", '{"a":1,}', "1.e1", "1e+"]
    )


@pytest.mark.parametrize(
    "options", ["", "delimiter=';'", "delimiter='\\t', quotechar=\"'\"", "skipinitialspace=True"]
)
def test_csv(options):
    rng = random.Random(0)
    fields = ["", "a", "é b", " ", '"a,b"', '"a""b"', '""', "'a\tb'", "x" * 20, '"' + "y;" * 12 + '"']
    rows = (rng.choice(",,;\t").join(rng.choices(fields, k=rng.randrange(6))) for _ in range(COUNT))
    check(f"next(csv.reader([v], {options}))", [mangled(rng, row, '",,; \0\\a\r') for row in rows], 0.75)


@pytest.mark.parametrize(
    "expression",
    [
        "tuple(urlparse(v)), tuple(urlsplit(v))",
        "parse_qs(v), unquote(v), os.path.basename(v), os.path.splitext(v)",
    ],
)
def test_urls_and_paths(expression):
    rng = random.Random(0)
    urls = ["http://u@a.b:80/c/.d.e?f=g&h=%41+&f=#i", "/a/b.c?d", "ftp://a/b;c", "", "?a=b", "//a/..b"]
    check(expression, [mangled(rng, rng.choice(urls), ":/?#;[]@&=%.+ \t\\Aé℀") for _ in range(COUNT)], 1)
