import random
from pathlib import Path

import pandas as pd
import pytest

import mr_magics as mr
from mr_magics.core import counters
from tests import oddities, oracle


def plain_join(left, right, how):
    groups = {}
    for side, pairs in enumerate((left, right)):
        for key, value in pairs:
            groups.setdefault(oracle.rank(key), (oracle.as_key(key), [], []))[1 + side].append(value)
    return [
        (key, (one, other))
        for key, lefts, rights in map(groups.get, sorted(groups))
        for one in lefts or [None] * (how in ("right", "outer"))
        for other in rights or [None] * (how in ("left", "outer"))
    ]


def keyed(pairs):
    return mr.from_records(pairs, split_size=20_000).map_reduce(mapper=lambda _, pair: [pair])


@pytest.mark.parametrize("seed", range(12))
def test_any_join_equals_nested_loops(seed):
    rng, how = random.Random(seed), ("inner", "left", "right", "outer")[seed % 4]
    key = oddities.key_maker(rng)
    left, right = (
        [(key(), value()) for _ in range(rng.randrange(40))]
        for value in (oddities.value_maker(rng), oddities.value_maker(rng))
    )
    job = keyed(left).join(keyed(right), how=how).map_reduce(mapper=lambda *pair: [(None, repr(pair))]).run()
    assert list(job.df["value"]) == list(map(repr, plain_join(left, right, how)))
    matched = {oracle.rank(key) for key, _ in right}
    assert job.counters[counters.UNMATCHED_LEFT] == sum(oracle.rank(key) not in matched for key, _ in left)


@pytest.mark.parametrize(("lefts", "rights"), [(2500, 2), (2, 2500), (2500, 0), (0, 2500)])
def test_a_hot_key_is_joined_in_order(lefts, rights):
    mr.configure(worker_memory="200MB")
    left = [("hot", f"{n:0500}") for n in range(lefts)] + [("a", "x")]
    right = [("hot", f"{-n:0500}") for n in range(rights)] + [("z", "y")]
    job = keyed(left).join(keyed(right), how="outer").run()
    assert oracle.pairs_of(job) == plain_join(left, right, "outer")


@pytest.fixture
def orders():
    Path("orders.csv").write_text("user,item\n1,fig\n2,plum\n1,date\n")
    return mr.from_("orders.csv", format="csv")


def test_dict_records_join_on_fields(orders):
    users = pd.DataFrame({"id": ["1", "3"], "name": ["Ann", "Cy"]})
    job = orders.join(users, on=("user", "id"), how="left").run()
    ann = {"id": "1", "name": "Ann"}
    assert oracle.pairs_of(job) == [
        ("1", ({"user": "1", "item": "fig"}, ann)),
        ("1", ({"user": "1", "item": "date"}, ann)),
        ("2", ({"user": "2", "item": "plum"}, None)),
    ]
    assert "Join: 1 left and 1 right records are unmatched" in job.snapshot.notes


def test_when_nothing_matches_a_key_of_each_side_is_shown(orders):
    job = orders.join(pd.DataFrame({"user": [1, 2]}), on="user").run()
    assert job.df.empty
    assert job.snapshot.notes[-1].endswith("A left key is '1' (str) and a right key is 1 (int)")


def test_a_missing_field_names_the_record_and_its_fields(orders):
    with pytest.raises(mr.JobFailed, match=r"left side on 'usr'.*\['user', 'item'\]") as failed:
        orders.join(orders, on=("usr", "user")).run()
    assert (failed.value.file, failed.value.line) == ("orders.csv", 2)


def test_a_dataframe_serves_as_a_table_on_the_map_side(orders):
    names = pd.DataFrame({"name": ["Ann", "Bo"]}, index=["1", "2"])
    job = orders.map_reduce(mapper=lambda _, row: [(names.loc[row["user"], "name"], row["item"])]).run()
    assert oracle.pairs_of(job) == [("Ann", "fig"), ("Bo", "plum"), ("Ann", "date")]


GRID = [{"x": x, "y": y, "n": n} for n, (x, y) in enumerate([(1, 2), (2, 1), (1, 1), (1, 2), (None, 3)])]
RENAMED = [{"a": row["x"], "b": row["y"], "point": (row["x"], row["y"])} for row in GRID[1:]]


def point(row):
    return row["x"], row["y"]


@pytest.mark.parametrize(
    ("right", "on"),
    [
        (GRID[1:], ["x", "y"]),
        (GRID[1:], point),
        (RENAMED, (["x", "y"], ["a", "b"])),
        (RENAMED, (["x", "y"], "point")),
        (RENAMED, (point, ["a", "b"])),
        (RENAMED, (["x", "y"], lambda row: [row["a"], row["b"]])),
    ],
)
def test_a_list_is_a_composite_key_and_a_function_makes_any(right, on):
    job = mr.from_records(GRID).join(mr.from_records(right), on=on, how="left").run()
    points = list(map(point, GRID))
    assert oracle.pairs_of(job) == plain_join(
        zip(points, GRID, strict=True), zip(points[1:], right, strict=True), "left"
    )


def test_the_columns_of_a_file_make_a_composite_key(orders):
    prices = pd.DataFrame({"item": ["fig", "fig", "date"], "user": ["2", "1", "1"], "price": [5, 6, 7]})
    pairs = oracle.pairs_of(orders.join(prices, on=["user", "item"]).run())
    assert [(key, right["price"]) for key, (_, right) in pairs] == [(("1", "date"), 7), (("1", "fig"), 6)]
    assert list(orders.join(prices, on=["item"]).run().df["key"]) == ["date", "fig", "fig"]


def test_a_function_that_fails_names_its_record(orders):
    with pytest.raises(mr.JobFailed, match="its type is set") as failed:
        orders.join(orders, on=("user", lambda row: set(row))).run()
    assert (failed.value.file, failed.value.line) == ("orders.csv", 2)


@pytest.mark.parametrize(
    ("on", "advice"),
    [
        (("a", "b", "c"), "give a list"),
        ([None, "user"], r"on=\(left, right\)"),
        ([], "a list of names"),
        (7, "a list of names"),
        ((["a", "b"], ["a"]), "as many fields"),
    ],
)
def test_what_cannot_be_joined_on_is_refused(orders, on, advice):
    with pytest.raises(ValueError, match=advice):
        orders.join(orders, on=on)
