"""Runs a function as a notebook would define it, compiled and in a plain loop, for comparison."""

import ast
import itertools
import linecache
import textwrap
from collections import Counter
from dataclasses import dataclass

import cloudpickle
import polars as pl

from mr_magics import columns, counters
from mr_magics.batch import Groups, PairBatch
from mr_magics.compiler import compile_mapper, compile_reducer
from mr_magics.programs.python import PythonMapper, PythonReducer
from mr_magics.programs.sink import Sink
from mr_magics.task import Task

TEXT = pl.Int64(), pl.String()
_cells = itertools.count()


def cell(text):
    """The names that this text defines, run statement by statement as IPython does."""
    text, file = textwrap.dedent(text).lstrip("\n"), f"<cell {next(_cells)}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    names = {"__name__": "__main__"}
    exec("import re, math, string", names)
    for statement in ast.parse(text).body:
        exec(compile(ast.Module([statement], []), file, "exec"), names)
    return names


def on_a_worker(program):
    """The program as a task gets it: pickled, and with the cells' source gone."""
    for file in [file for file in linecache.cache if file.startswith("<cell ")]:
        del linecache.cache[file]
    return cloudpickle.loads(cloudpickle.dumps(program))


@dataclass
class Outcome:
    pairs: list  # as reprs, so that 1, 1.0 and True differ and NaN equals itself
    counts: dict
    errors: list


class PlainContext:
    input_file = "input.txt"

    def __init__(self, conf):
        self.conf, self.counts, self.pairs = conf, Counter(), []

    def write(self, key, value):
        self.pairs.append((key, value))

    def count(self, group, name, n=1):
        self.counts[str(group), str(name)] += range(n).stop


def plain_loop(function, records, conf=None):
    """The definition, with bad records skipped."""
    context, errors = PlainContext(conf or {}), []
    extra = [context] * ("context" in function.__code__.co_varnames)
    for key, value in records:
        before = len(context.pairs)
        try:
            for pair in function(key, value, *extra) or ():
                context.write(*pair)
        except Exception as error:
            del context.pairs[before:]
            errors.append(type(error).__name__)
    return Outcome(list(map(repr, context.pairs)), dict(context.counts), errors)


def unverified_task(conf=None, **options):
    conf = {"mr.compile.verify": "false", **(conf or {})}
    return Task(conf=conf, **{"skip_bad_records": 10**9, **options})


def run(program, batches, task):
    frames = []
    sink = Sink(frames.append, task)
    program.run(batches, sink, task)
    sink.flush()
    return Outcome(
        [repr(pair) for frame in frames for pair in columns.decode_pairs(frame)],
        {name: n for name, n in task.counters.items() if name[0] not in counters.BUILT_IN_GROUPS},
        [failure.reason.partition(":")[0].rpartition(".")[2] for failure in task.bad_records],
    )


def batch_of(values):
    """Dicts become a column of fields, as rows of a CSV file do."""
    if values and all(isinstance(value, dict) for value in values):
        column = columns.dicts({name: columns.encode([row[name] for row in values]) for name in values[0]})
    else:
        column = columns.encode(values)
    return PairBatch(columns.pair_frame(columns.encode(range(len(values))), column), file="input.txt")


def check_mapper(text, values, conf=None, **options):
    """Asserts that the cell's mapper compiles and is exact. Returns how many records were interpreted."""
    function, batch = cell(text)["mapper"], batch_of(values)
    program = compile_mapper(PythonMapper(function), tuple(batch.frame.dtypes))
    assert program.explain().startswith("compiled"), program.explain()
    task = unverified_task(conf, **options)
    assert run(on_a_worker(program), [batch], task) == plain_loop(function, enumerate(values), conf)
    assert not str(task.log), str(task.log)
    return task.counters[counters.MAP_INTERPRETED_RECORDS]


def groups_of(grouped):
    keys = [key for key, values in grouped.items() for _ in values]
    frame = columns.pair_frame(columns.encode(keys), columns.encode(list(itertools.chain(*grouped.values()))))
    return Groups(columns.encode(list(grouped)), pl.Series(list(map(len, grouped.values()))), [frame])


def check_reducer(text, grouped, **options):
    """Asserts that the cell's reducer is exact, compiled or not. Returns the program."""
    function = cell(text)["reducer"]
    program = on_a_worker(compile_reducer(PythonReducer(function)))
    task = unverified_task(**options)
    assert run(program, [groups_of(grouped)], task) == plain_loop(function, grouped.items())
    assert not str(task.log), str(task.log)
    return program
