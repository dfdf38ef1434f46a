"""Reducers that are given totals in place of values, in whole jobs."""

from datetime import date

import pytest

import mr_magics as mr
from mr_magics.compiler.programs import CompiledReducer
from mr_magics.core.errors import JobFailed
from mr_magics.programs.interpreted import PythonReducer
from tests.compiler.harness import cell, define, pairs_of, plain_loop

INTEGERS = {"a": [3, -1, 7], "b": [5], "c": [2**62] * 4}
FOLDS = {
    "yield key, sum(values)": "sum",
    "return [(key, max(values))]": "max",
    "yield key, len(list(values))": "count",
    "yield key, sum(1 for _ in values)": "count",
    "yield key, None": "count",
    "yield min(v for v in values), (key, max(values))": "min, max",
    "values = list(values)\nif len(values) > 1:\n    yield key, round(sum(values) / 3, 2)": "sum, count",
    "total = n = 0\nfor v in values:\n    total += v\n    n = n + 1\nyield key, total / n": "sum, count",
}
OF_FIELDS = {
    "yield key, (sum(v[0] for v in values), max([b for _, b in values]))": "sum of field 0, max of field 1",
    "a, b = map(sum, zip(*values))\nyield key, (a, b)": "sum of field 0, sum of field 1",
    "n = 0\nfor _, b in values:\n    n += b\nyield key, n": "sum of field 1",
}
NOT_FOLDS = [
    "yield key, sum(values, 0.5)",
    "yield key, sum(values) + values[0]",
    "yield key, sum(v for v in values if v)",
    "yield key, max(values, key=str)",
    "sum = len\nyield key, sum(values)",
    "yield key, (lambda values: sum(values))([1])",
    "values = [1]\nyield key, sum(values)",
    "yield key, len(locals()['values'])",
    "total = 0.5\nfor v in values:\n    total += v\nyield key, total",
    "total = 0\nfor v in values:\n    total += v\nyield v, total",
    "total = 0\ntotal = total / 3\nfor v in values:\n    total += v\nyield key, total",
]


def reducer_with(body, before=""):
    return cell(define(body, "reducer(key, values)", before))["reducer"]


def pipeline_of(grouped, **functions):
    """Its maps have a few pairs each."""
    pairs = [(key, value) for key, values in grouped.items() for value in values]
    source = mr.from_records(pairs, split_size=1 if len(pairs) < 50 else 2000)
    return source.map_reduce(mapper=lambda _, pair: [pair], skip_bad_records=9, **functions)


def check(function, grouped, **functions):
    job = pipeline_of(grouped, reducer=function, **functions).run()
    assert list(map(repr, pairs_of(job))) == plain_loop(function, grouped.items()).pairs
    return job.steps[0].functions[-1]


@pytest.mark.parametrize(
    ("body", "totals", "grouped"),
    [(*fold, INTEGERS) for fold in FOLDS.items()]
    + [(*fold, {"a": [(1, 2), (3, -4)], "b": [(5, 6)]}) for fold in OF_FIELDS.items()],
)
def test_a_fold_is_recognised_and_exact(body, totals, grouped):
    assert f"folds {totals} on the map side" in check(reducer_with(body), grouped)


@pytest.mark.parametrize(
    ("body", "values", "folds"),
    [
        ("max(values), min(values)", [0.0, -0.0, -1.5, -1.5], True),
        ("max(values), min(values)", ["x", "é", "", "x" * 300], True),
        ("max(values), min(values)", [(2.5, "b"), (2.5, "a"), (0.0, "z"), (-0.0, "z")], True),
        ("max(values)", [date(2020, 1, 2), date(2021, 1, 1)], True),
        ("max(values)", [1.0, float("nan"), 2.0], False),
        ("max(values)", [1, 1.0, True], False),
        ("max(values)", [(1, "a"), (2, None), (1, 5)], False),
        ("sum(values)", [0.1] * 10, False),
        ("sum(values)", [1] * 3000 + [0.5], False),
        ("sum(values)", [True, True], False),
        ("sum(values)", [2**64, 1], False),
        ("sum(b for _, b in values)", [(1, 2), (1, 2, 3)], False),
    ],
)
def test_values_fold_only_where_that_is_exact(body, values, folds):
    grouped = {"a": values, "b": values[:1], "c": values[::-1]}
    assert ("folds" in check(reducer_with(f"yield key, ({body})"), grouped)) == folds


@pytest.mark.parametrize("body", NOT_FOLDS)
def test_other_uses_of_the_values_are_no_fold(body):
    assert CompiledReducer(PythonReducer(reducer_with(body))).residual() is None


def test_a_notebook_name_that_hides_a_builtin_is_no_fold():
    function = reducer_with("yield key, sum(values)", "from math import prod as sum")
    assert CompiledReducer(PythonReducer(function)).residual() is None


def test_a_fold_keeps_its_closure_defaults_and_context():
    names = cell("""
        def make(least):
            def reducer(key, values, context, scale=2):
                context.count("keys", "seen")
                if sum(values) > least:
                    context.write(key, sum(values) * scale)
            return reducer
    """)
    assert "folds" in check(names["make"](6), INTEGERS)


def test_a_fold_shares_state_with_its_hooks():
    names = cell("""
        best = []
        def reducer(key, values):
            best.append((sum(values), key))
        def final():
            yield max(best)
    """)
    job = pipeline_of(INTEGERS, reducer=names["reducer"], reducer_final=names["final"]).run()
    assert list(pairs_of(job)) == [(2**64, "c")]
    assert "folds" in job.steps[0].functions[-1]


def test_an_error_after_a_fold_names_the_users_line():
    function = reducer_with("total = sum(values)\nyield key, 1 / (total - 5)")
    with pytest.raises(JobFailed, match=r"(?s)'b'.*1 / \(total - 5\)|1 / \(total - 5\).*'b'"):
        mr.from_records(["b"]).map_reduce(mapper=lambda _, key: [(key, 5)], reducer=function).run()


@pytest.mark.parametrize("result", ["sum(values)", "max(values)", "sorted(values)[0]"])
@pytest.mark.parametrize("grouped", [INTEGERS, {1: [0.5, 0.25], (2, None): [1.0]}])
def test_a_combiner_compiles(result, grouped):
    function = reducer_with(f"yield key, {result}")
    check(function, grouped, combiner=function)
    assert "combiner: compiled" in pipeline_of(grouped, combiner=function, reducer=function).explain()
