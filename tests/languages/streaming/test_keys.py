"""Key order and partitioning against Hadoop's own classes, on seeded random keys and options."""

import os
import random
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from mr_magics.core import columns
from mr_magics.core.limits import Limits
from mr_magics.core.task import TaskContext
from mr_magics.languages.java.build import jdk_tool
from mr_magics.languages.streaming.keys import KeyOrder, parse_key_fields
from mr_magics.languages.streaming.records import LineFormat
from mr_magics.shuffle import ordering
from tests.magics.hadoop_line import hadoop_jars_or_skip

KEYS = 24
PIECES = [b"", b"a", b"B", b"ab", b"10", b"9", b" ", b"\0", b"\xff", b"\xe2\x82", *map(str.encode, "é～😀")]


@dataclass
class Case:
    options: str
    separator: str
    reducers: int
    keys: list[bytes]


def number(rng):
    whole = rng.choice(["0", "1", "007", "10", "100", str(rng.randrange(30)), "9" * 25, "9" * 24 + "8"])
    return (
        rng.choice(["", "", "-"]) + whole + rng.choice(["", "", ".5", ".50", ".05", ".0", ".25"])
    ).encode()


def random_case(rng):
    numeric, separator = rng.random() < 0.5, rng.choice("\t:,")

    def key():
        if numeric:  # Hadoop's order is defined for decimals alone
            return separator.encode().join(number(rng) for _ in range(rng.choice([1, 2, 3, 3, 3, 3])))
        fields = (b"".join(rng.choices(PIECES, k=rng.randrange(3))) for _ in range(rng.randrange(5)))
        return separator.encode().join(fields)

    def option():
        first, flags = rng.randint(1, 3), rng.choice(["", "r", "n", "nr", "n"] if numeric else ["", "r"])
        if numeric:
            return rng.choice([f"-k{first},{first}{flags}", f"-k {first}{flags},{first}"])
        last = first + rng.randrange(2)
        ends = ["", f",{last}", f",{last}.{rng.randrange(4)}"]
        return "-k" + rng.choice([f"{first}{rng.choice(ends)}", f"{first}.2", f"{first}.2,{last}.3"]) + flags

    options = [option() for _ in range(rng.randint(numeric, 3))]
    options += rng.choice([[], [], ["-r"], ["-nr" if numeric else "-r"], ["-n"] * numeric])
    return Case(" ".join(options), separator, rng.choice([2, 7, 12, 1000]), [key() for _ in range(KEYS)])


@pytest.fixture(scope="module")
def verdicts():
    """Each case with Hadoop's comparisons, and its partitions by each of three partitioners."""
    rng, jars = random.Random(8), os.pathsep.join(hadoop_jars_or_skip())
    cases = [random_case(rng) for _ in range(400)]
    lines = [f"{c.options}|{c.separator}|{c.reducers}|{','.join(key.hex() for key in c.keys)}" for c in cases]
    java = [
        jdk_tool("java"),
        "-XX:TieredStopAtLevel=1",
        "-cp",
        jars,
        Path(__file__).with_name("JudgeKeys.java"),
    ]
    printed = subprocess.run(
        java, input="\n".join(lines), stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    rows = iter(list(map(int, line.split())) for line in printed.splitlines())
    return [(case, np.reshape(next(rows), (KEYS, KEYS)), [next(rows) for _ in range(3)]) for case in cases]


def with_columns(order, keys):
    frame = columns.pair_frame(pl.Series(keys, dtype=pl.Binary), pl.Series(range(len(keys))))
    return order.add_columns(frame, TaskContext(limits=Limits(buffer=4000)))


def ranks(order, keys):
    """Equal for keys of one group."""
    spec = order.shuffle
    frame = ordering.sort(with_columns(order, keys), spec.order)
    groups = np.searchsorted(ordering.group_starts(frame, spec.grouping), np.arange(len(keys)), "right")
    return groups[np.argsort(frame["value"].to_numpy())]


def test_keys_compare_as_in_hadoop(verdicts):
    judged = 0
    for case, signs, _ in verdicts:
        ours = ranks(KeyOrder(1, parse_key_fields(case.options), None, case.separator.encode()), case.keys)
        # Of two keys that both lack a field, Hadoop says that each comes first.
        consistent = signs == -signs.T
        wrong = np.argwhere(consistent & (np.sign(ours[:, None] - ours) != signs))
        assert not [
            (case.options, case.keys[one], case.keys[other], signs[one, other]) for one, other in wrong
        ]
        judged += consistent.sum()
    assert judged > 0.8 * len(verdicts) * KEYS**2


def test_keys_partition_as_in_hadoop(verdicts):
    for case, _, partitions in verdicts:
        for hashed, expected in zip([parse_key_fields(case.options), (), None], partitions, strict=True):
            order = KeyOrder(case.reducers, (), hashed, case.separator.encode())
            assert with_columns(order, case.keys)["partition"].to_list() == expected, case


def test_text_that_is_no_decimal_sorts_by_its_leading_number():
    keys = [b"f", b"o:-10", b"n:-1", b"d:abc", b"j:.5", b"a:1e3", b"l:1.50", b"k:2x\xff", b"g:007"]
    assert ranks(KeyOrder(1, parse_key_fields("-k2,2n"), None, b":"), keys).tolist() == list(range(1, 10))


def test_lines_split_as_a_plain_loop_splits_them():
    rng = random.Random(3)
    for _ in range(300):
        separator, count = rng.choice([b"\t", b"::", "é".encode()]), rng.randint(1, 3)
        data = b"".join(rng.choices([*PIECES, b"\t", b":", b"::", b"\n", b"\r", b"\r\n"], k=30)) + b"x"
        fields = [line.split(separator, count) for line in data.splitlines()]
        expected = [(separator.join(row[:count]), b"".join(row[count:])) for row in fields]
        assert columns.decode_pairs(LineFormat(separator, count).pairs(data)) == expected
