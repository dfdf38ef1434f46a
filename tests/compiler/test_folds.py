import pytest

from mr_magics import columns
from mr_magics.batch import Groups
from mr_magics.compiler import compile_combiner, compile_reducer
from mr_magics.errors import TaskFailed
from mr_magics.programs.combiner import PythonCombiner
from mr_magics.programs.python import PythonReducer
from mr_magics.programs.sink import Sink
from mr_magics.task import Task
from tests.compiler.harness import cell, check_reducer, groups_of, on_a_worker, plain_loop, run

INTEGERS = {"a": [3, -1, 7], "b": [5], "c": [2**62] * 4}
GROUPS = [
    INTEGERS,
    {"a": [3, -1, 7], "b": [5]},
    {"a": [0.1] * 10, "b": [float("nan"), 1.0]},
    {"a": ["x", "é", ""], "b": ["y"]},
    {"a": [True, True], "b": [False]},
    {"a": [1, None], "b": [2]},
]
FOLDS = {
    "yield key, sum(values)": {"sum"},
    "return [(key, max(values))]": {"max"},
    "yield key, len(list(values))": set(),
    "yield key, sum(1 for _ in values)": set(),
    "yield key, None": set(),
    "yield key, sum(values) / len(values)": {"sum"},
    "yield min(v for v in values), (key, max(values))": {"min", "max"},
    "values = list(values)\nif len(values) > 1:\n    yield key, round(sum(values) / 3, 2)": {"sum"},
    "total = n = 0\nfor v in values:\n    total += v\n    n = n + 1\nyield key, total / n": {"sum"},
    "total, n = 5, 0\nfor v in values:\n    total += v\nyield key, (total, n)": {"sum"},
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


def reducer_with(body):
    return "def reducer(key, values):\n" + "".join(f"    {line}\n" for line in body.splitlines())


@pytest.mark.parametrize(("body", "aggregates"), FOLDS.items())
def test_a_fold_is_recognised_and_exact_for_any_values(body, aggregates):
    for grouped in GROUPS:
        program = check_reducer(reducer_with(body), grouped)
    assert program.fold.aggregates == aggregates
    assert program.explain().startswith("compiled")

    folded = program.fold.apply(groups_of(INTEGERS).frames[0]).sort("key")
    batch = Groups(folded["key"], columns.encode([1, 1, 1]), [folded])
    assert run(program, [batch], Task()) == plain_loop(cell(reducer_with(body))["reducer"], INTEGERS.items())


@pytest.mark.parametrize("body", NOT_FOLDS)
def test_other_uses_of_the_values_are_no_fold(body):
    assert check_reducer(reducer_with(body), INTEGERS).fold is None


def test_a_notebook_name_that_hides_a_builtin_is_no_fold():
    assert (
        check_reducer(
            "from math import prod as sum\n" + reducer_with("yield key, sum(values)"), INTEGERS
        ).fold
        is None
    )


def test_a_fold_keeps_its_closure_defaults_and_context():
    text = """
        def make(least):
            def reducer(key, values, context, scale=2):
                context.count("keys", "seen")
                if sum(values) > least:
                    context.write(key, sum(values) * scale)
            return reducer
        reducer = make(6)
    """
    assert check_reducer(text, INTEGERS).fold


def test_a_fold_shares_state_with_its_hooks():
    names = cell("""
        best = []
        def reducer(key, values):
            best.append((sum(values), key))
        def final():
            yield max(best)
    """)
    program = on_a_worker(compile_reducer(PythonReducer(names["reducer"], final=names["final"])))
    assert program.fold
    assert run(program, [groups_of(INTEGERS)], Task()).pairs == [repr((2**64, "c"))]


def test_an_error_after_a_fold_names_the_users_line():
    function = cell(reducer_with("total = sum(values)\nyield key, 1 / (total - 5)"))["reducer"]
    with pytest.raises(TaskFailed) as raised:
        run(compile_reducer(PythonReducer(function)), [groups_of(INTEGERS)], Task())
    failure = raised.value.failure
    assert [(frame.function, frame.line) for frame in failure.frames] == [("reducer", 3)]
    assert failure.load_pair() == ("b", [5])


@pytest.mark.parametrize("name", ["sum", "min", "max"])
@pytest.mark.parametrize("grouped", [INTEGERS, GROUPS[1], {1: [0.5, 0.25], (2, None): [1.0]}])
def test_a_plain_combiner_is_a_group_by(name, grouped):
    function = cell(reducer_with(f"yield key, {name}(values)"))["reducer"]
    program, frames, task = compile_combiner(PythonCombiner(function)), [], Task()
    sink = Sink(frames.append, task)
    program.run(groups_of(grouped).frames[0], sink, task)
    sink.flush()
    assert program.explain().startswith("compiled")
    pairs = sorted(repr(pair) for frame in frames for pair in columns.decode_pairs(frame))
    assert pairs == sorted(plain_loop(function, grouped.items()).pairs)


@pytest.mark.parametrize(
    "pair", ["key, len(values)", "key, sum(values) / len(values)", "key.lower(), sum(values)"]
)
def test_other_combiners_stay_with_the_interpreter_that_checks_them(pair):
    combiner = PythonCombiner(cell(reducer_with(f"yield {pair}"))["reducer"])
    assert compile_combiner(combiner) is combiner
    assert combiner.explain() == "interpreted (it is not a plain sum, min or max)"
