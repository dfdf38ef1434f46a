"""Runs a function as a notebook would define it, compiled and in a plain loop, for comparison."""

import ast
import itertools
import linecache
import os
import textwrap
from collections import Counter
from dataclasses import dataclass, field

import cloudpickle
import polars as pl

from mr_magics.compiler.code import COMPILER_FAULT
from mr_magics.compiler.programs import CompiledMapper, CompiledReducer
from mr_magics.core import columns, counters
from mr_magics.core.batch import Groups, PairBatch
from mr_magics.core.task import TaskContext
from mr_magics.programs.interpreted import PythonMapper, PythonReducer

IMPORTS = """
import bisect, csv, functools, heapq, io, itertools, json, math, operator, os, re, statistics, string, time
from collections import Counter, defaultdict, deque, namedtuple
from datetime import date, datetime, timedelta, timezone
from itertools import *
from urllib.parse import parse_qs, unquote, urlparse, urlsplit
"""
THOROUGHNESS = int(os.environ.get("MR_FUZZ", "1"))
"""Multiplies the number of random programs and inputs."""
_cells = itertools.count()


def cell(text):
    """The names that this text defines, run statement by statement as IPython does."""
    text, file = textwrap.dedent(text).lstrip("\n"), f"<cell {next(_cells)}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    names = {"__name__": "__main__"}
    exec(IMPORTS, names)
    for statement in ast.parse(text).body:
        exec(compile(ast.Module([statement], []), file, "exec"), names)
    return names


def define(body, signature="mapper(key, line, context)", before=""):
    return f"{before}\ndef {signature}:\n" + "".join(f"    {line}\n" for line in body.splitlines())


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
    blames: dict = field(default_factory=dict, compare=False)  # how many were interpreted, by reason

    @property
    def interpreted(self):
        return sum(self.blames.values())


class PlainContext:
    input_file = "input.txt"

    def __init__(self, conf):
        self.conf, self.counts, self.pairs = conf, Counter(), []

    def write(self, key, value):
        self.pairs.append(repr((key, value)))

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
            errors.append(
                type(error.__cause__ if isinstance(error.__cause__, StopIteration) else error).__name__
            )
    return Outcome(context.pairs, dict(context.counts), errors)


def unverified_task(conf=None, **options):
    conf = {"mr.compile.verify": "false", **(conf or {})}
    return TaskContext(conf=conf, **{"skip_bad_records": 10**9, **options})


def run(program, batches, task):
    frames = []
    sink = program.new_sink(frames.append, task)
    program.run(batches, sink, task)
    sink.flush()
    reports = {name: n for (group, name), n in task.counters.items() if group == counters.HOW_IT_RAN}
    return Outcome(
        [repr(pair) for frame in frames for pair in columns.decode_pairs(frame)],
        {name: n for name, n in task.counters.items() if name[0] not in counters.ENGINE_GROUPS},
        [failure.reason.partition(":")[0].rpartition(".")[2] for failure in task.bad_records],
        {name.partition(": ")[2]: n for name, n in reports.items() if ": " in name},
    )


def batch_of(values):
    """Dicts become a column of fields, as rows of a CSV file do."""
    if values and all(isinstance(value, dict) for value in values):
        column = columns.dicts({name: columns.encode([row[name] for row in values]) for name in values[0]})
    else:
        column = columns.encode(values)
    return PairBatch(columns.pair_frame(columns.encode(range(len(values))), column), file="input.txt")


def compiled_mapper(names):
    return CompiledMapper(PythonMapper(names["mapper"], names.get("mapper_init"), names.get("mapper_final")))


def check_mapper(text, values, conf=None, **options):
    """Asserts that the cell's mapper is exact. Returns its `Outcome`."""
    names, task = cell(text), unverified_task(conf, **options)
    program, batch = on_a_worker(compiled_mapper(names)), batch_of(values)
    outcome, function = run(program, [batch], task), on_a_worker(names["mapper"])
    assert_same(outcome, plain_loop(function, enumerate(batch.values()), conf), text)
    assert not str(task.log), f"{task.log}{text}"
    return outcome


def assert_same(outcome, expected, text):
    assert COMPILER_FAULT not in str(outcome.blames), f"{outcome.blames}\n{text}"
    for ours, theirs in itertools.zip_longest(outcome.pairs, expected.pairs):
        assert ours == theirs, f"{ours} != {theirs}\n{text}"
    assert (outcome.counts, outcome.errors) == (expected.counts, expected.errors), text


def groups_of(grouped):
    keys = [key for key, values in grouped.items() for _ in values]
    frame = columns.pair_frame(columns.encode(keys), columns.encode(list(itertools.chain(*grouped.values()))))
    return Groups(columns.encode(list(grouped)), pl.Series(list(map(len, grouped.values()))), [frame])


def check_reducer(text, grouped, **options):
    """Asserts that the cell's reducer is exact. Returns its `Outcome`."""
    function, task = cell(text)["reducer"], unverified_task(**options)
    outcome = run(on_a_worker(CompiledReducer(PythonReducer(function))), [groups_of(grouped)], task)
    assert_same(outcome, plain_loop(function, cloudpickle.loads(cloudpickle.dumps(grouped)).items()), text)
    assert not str(task.log), f"{task.log}{text}"
    return outcome


def pairs_of(job):
    """As they were emitted, which a DataFrame would not show."""
    return [pair for frame in job.result.rows for pair in columns.decode_pairs(frame)]
