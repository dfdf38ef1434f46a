import pickle
import threading

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from mr_magics.core.errors import TaskFailed, UsageError
from mr_magics.core.task import TaskContext
from mr_magics.formats.read.memory import plan_dataframe, plan_records
from tests.formats.reading import WHOLE, read_plan, run_all, small_batches


def pairs(plan, split_size=WHOLE, task=None):
    return [record[:2] for record in read_plan(plan, split_size, task)]


@pytest.mark.parametrize(
    "values",
    [
        [],
        ["a", None],
        [1, True, 1.0, 2**70, "\ud800"],
        [(1, "a"), (2, None)],
        [{"a": 1, "b": []}, {"a": 2, "b": 0}],
    ],
)
def test_records_are_exact_and_keyed_by_position(values):
    plan = plan_records(iter(values))
    assert repr(pairs(plan)) == repr(pairs(plan, 1)) == repr(list(enumerate(values)))
    assert len(plan.splits(1, run_all)) == len(values)


def test_a_split_carries_only_its_own_records():
    plan = plan_records([f"{n:0100}" for n in range(10_000)])
    assert len(pickle.dumps(plan.splits(10_000, run_all)[5])) < 20_000


def test_values_are_as_they_were_when_planned():
    cell = [1]
    table = pd.DataFrame({"cell": [cell], "n": [1]})
    records, rows = plan_records([cell]), plan_dataframe(table)
    cell.append(2)
    table.loc[0, "n"] = 2
    assert (pairs(records), pairs(rows)) == ([(0, [1])], [(0, {"cell": [1], "n": 1})])


def test_notebook_classes_are_found_and_survive():
    class Point:
        def __repr__(self):
            return "Point"

    for plan in (plan_records([{"at": Point()}]), plan_dataframe(pd.DataFrame({"at": [Point()]}))):
        assert plan.classes == {Point}
        assert type(pairs(plan)[0][1]["at"]) is Point


@pytest.mark.parametrize("values", ["text", {"a": 1}, 5, pd.DataFrame(), [threading.Lock()]])
def test_what_is_no_list_of_values_is_refused(values):
    with pytest.raises(UsageError):
        plan_records(values)


def test_rows_of_a_dataframe_are_dicts_keyed_by_the_index():
    table = pd.DataFrame(
        {
            "int": [2**53 + 1, 2],
            "float": np.array([0.5, np.nan], np.float32),
            "text": ["a", "b"],
            "nullable": pd.array([1, None], "Int64"),
            "when": pd.to_datetime(["2020-01-01", None]),
            "kind": pd.Categorical(["x", "y"]),
            "unsigned": np.array([2**64 - 1, 0], np.uint64),
        },
        index=pd.MultiIndex.from_tuples([("a", 1), ("b", 2)]),
    )
    plan = plan_dataframe(table)
    expected = list(zip(table.index, table.to_dict("records"), strict=True))
    assert repr(pairs(plan, 1)) == repr(pairs(plan, task=small_batches(1))) == repr(expected)
    assert not plan.positional_keys


def test_odd_dataframes():
    assert pairs(plan_dataframe(pd.DataFrame([[1, 2]]))) == [(0, {0: 1, 1: 2})]
    assert pairs(plan_dataframe(pd.DataFrame(index=["a"]))) == [("a", {})]
    assert pairs(plan_dataframe(pd.DataFrame({"a": []}))) == []
    with pytest.raises(UsageError, match="two columns named 'a'"):
        plan_dataframe(pd.DataFrame([[1, 2]], columns=["a", "a"]))


def test_a_dataframe_is_keyed_by_position():
    plan = plan_dataframe(pd.DataFrame({"a": [1], "b": ["x"]}))
    assert plan.positional_keys


def test_dask_partitions_are_computed_only_when_read(tmp_path):
    def partition(n):
        (tmp_path / f"computed-{n}").touch()
        return pd.DataFrame({"n": [n]}, index=[n])

    table = dd.from_delayed([dask.delayed(partition)(n) for n in range(3)], meta={"n": "int64"})
    splits = plan_dataframe(table).splits(WHOLE, run_all)
    assert [batch.values() for batch in splits[1].read(TaskContext())] == [[{"n": 1}]]
    assert [path.name for path in tmp_path.glob("computed-*")] == ["computed-1"]


def test_a_dask_dataframe_reads_as_it_computes():
    table = dd.from_pandas(pd.DataFrame({"k": [3, 1, 2, 5, 4, 0], "v": list("abcdef")}), npartitions=3)
    for derived in (table[table.k > 3], table.set_index("k"), table.assign(z=table.k.sum())):
        assert pairs(plan_dataframe(derived)) == pairs(plan_dataframe(derived.compute()))


def test_an_error_in_a_partition_is_not_retried():
    table = dd.from_pandas(pd.DataFrame({"k": [1]})).map_partitions(lambda part: part.typo, meta={"k": int})
    with pytest.raises(TaskFailed, match="typo"):
        pairs(plan_dataframe(table))


def test_a_dask_dataframe_held_by_a_cluster_is_refused():
    from distributed import Future

    table = dd.from_graph(
        {("held", 0): Future(("held", 0))}, pd.DataFrame({"k": [1]}), (None, None), [("held", 0)], "held"
    )
    with pytest.raises(UsageError, match="persist"):
        plan_dataframe(table)
