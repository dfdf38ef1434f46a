"""The lazy, immutable description of a job, and the functions that begin one."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, NoReturn

from mr_magics.core import settings
from mr_magics.core.errors import UsageError, about, brief, unknown_name
from mr_magics.core.secrets import mask, remember
from mr_magics.engine.driver.output import Destination
from mr_magics.engine.driver.run import Driver
from mr_magics.engine.driver.submission import submit
from mr_magics.engine.plan import graph
from mr_magics.engine.plan.planner import make_plan
from mr_magics.engine.rehearsal import rehearsed
from mr_magics.formats.load.folder import empty_output, read_output
from mr_magics.formats.read.memory import plan_dataframe, plan_records
from mr_magics.formats.read.options import ReadOptions
from mr_magics.formats.schema.fields import PAIR, parse_schema
from mr_magics.formats.schema.stored import stored_in
from mr_magics.formats.write.parts import WriteOptions
from mr_magics.handle import Job, start
from mr_magics.languages.registry import build
from mr_magics.programs.join import HOWS, keyed_by
from mr_magics.programs.sorting import RowOrder
from mr_magics.step import Step
from mr_magics.storage.listing import list_inputs
from mr_magics.storage.paths import locate
from mr_magics.trace import Trace, trace_plan

if TYPE_CHECKING:
    import pandas as pd

PathName = str | os.PathLike[str]
JoinKey = str | list[str] | Callable[[Any], Any] | None


class Explanation(str):
    """Text that a notebook shows as it is."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self)


@dataclass(frozen=True, repr=False)
class Pipeline:
    """Inputs and steps. Each method returns a new pipeline; nothing runs before `run` or `to`."""

    node: graph.Node

    def map_reduce(self, script: Any = None, schema: str | None = None, **options: Any) -> Pipeline:
        """Add a step. It takes an `mr.Step`, or the same arguments as one."""
        names = [field.name for field in fields(Step)]
        if unknown := options.keys() - set(names):
            raise unknown_name("keyword", min(unknown), names[2:])
        if isinstance(script, Step):
            step = script.with_options_of(Step(None, schema, **options))
        else:
            step = Step(script, schema, **options)
        remember(step.conf or {})
        return Pipeline(graph.Apply((self.node,), step))

    def order_by(self, terms: str) -> Pipeline:
        """Sort by columns, as in "count DESC, word". The sort is stable, and missing values come last."""
        node = self.node
        order = RowOrder.parse(terms, node.step.parsed_schema() if isinstance(node, graph.Apply) else None)
        if not order.schema and _gives_pairs(node):
            order.check_among(PAIR.names)
        return Pipeline(graph.OrderBy((node,), terms))

    def take(self, n: int) -> Pipeline:
        """Keep the first `n` rows."""
        with about("take"):
            return Pipeline(graph.Take((self.node,), settings.parse_count(n, least=0)))

    def rows(self, schema: str | None = None) -> Pipeline:
        """Make each dict value a row, dropping the key. A schema picks and types fields by name.

        After a join it merges both sides. A name on both, other than the join's fields, gets `_right`.
        """
        rows = Pipeline(graph.AsRows((self.node,)))
        return rows.map_reduce(schema=schema) if schema else rows

    def sample(self, fraction: float, seed: int = 0) -> Pipeline:
        """Keep each record with this chance. The same input and seed give the same sample."""
        with about("sample"):
            return Pipeline(graph.Sampling((self.node,), _fraction(fraction), str(seed)))

    def distinct(self) -> Pipeline:
        """The first record with each value, in input order."""
        return Pipeline(graph.Distinct((self.node,)))

    def join(self, other: Any, on: JoinKey | tuple[JoinKey, JoinKey] = None, how: str = "inner") -> Pipeline:
        """Give `key, (left, right)` for records with equal keys, or that are equal `on` something.

        `on` is a field of dict records, a list of fields, or a function of a record; or a tuple that has
        one of those for each side, where `None` is that side's key. `how` is inner, left, right or outer.
        """
        if how not in HOWS:
            raise unknown_name("kind of join", how, HOWS)
        if isinstance(on, tuple) and len(on) != 2:
            raise UsageError(f"on={brief(on)} is not (left, right); for a key of several fields, give a list")
        left_on, right_on = on if isinstance(on, tuple) else (on, on)
        (left, left_fields), (right, right_fields) = self._keyed(left_on), from_(other)._keyed(right_on)
        if isinstance(left_on, list) and isinstance(right_on, list) and len(left_on) != len(right_on):
            raise UsageError(f"on={brief(on)} can match nothing; name as many fields on each side")
        return Pipeline(graph.Join((left, right), (left_fields, right_fields), how))

    def _keyed(self, on: JoinKey) -> tuple[graph.Node, str | tuple[str, ...] | None]:
        """One side of a join, and its fields."""
        if isinstance(on, str | None):
            return self.node, on
        if callable(on):
            return self.map_reduce(mapper=partial(keyed_by, on)).node, None
        names = tuple(on) if isinstance(on, Iterable) else ()
        if not names or not all(isinstance(name, str) for name in names):
            raise UsageError(
                f"cannot join on {brief(on)}; give a field's name, a list of names or a function, "
                "or a tuple with one for each side: on=(left, right)"
            )
        return self.node, names if names[1:] else names[0]

    def union(self, *others: Any) -> Pipeline:
        """These records, and then the others'."""
        return from_(self, *others)

    def run(
        self,
        name: str | None = None,
        wait: bool = True,
        *,
        reuse: bool | str | None = None,
        source: str | None = None,
    ) -> Job:
        """Run it.

        reuse   "auto", True or False, in place of the setting
        source  the code that the history shows, by default that of the functions
        """
        return self._start(name, None, source, wait, reuse)

    def to(
        self,
        path: PathName,
        format: str | None = None,
        compression: str | None = None,
        overwrite: bool = False,
        name: str | None = None,
        wait: bool = True,
        *,
        partition_by: str | Sequence[str] | None = None,
        append: bool = False,
        reuse: bool | str | None = None,
        source: str | None = None,
    ) -> Job:
        """Run it, and write the result to a new folder.

        format        text, csv, jsonl or parquet; by default what the folder's name ends in, or else text
        partition_by  columns that become folders, such as year=2024/month=1
        append        add parts to an earlier output with the same columns
        """
        options = WriteOptions.for_folder(os.fspath(path), format, compression, partition_by)
        return self._start(
            name, Destination(os.fspath(path), options, overwrite, append), source, wait, reuse
        )

    def _start(
        self, name: str | None, destination: Destination | None, source: str | None, wait: bool, reuse: object
    ) -> Job:
        current = settings.current()
        with about("reuse"):
            current = current if reuse is None else replace(current, reuse=settings.parse_reuse(reuse))
        is_line_magic = source is not None and source.startswith("%mapreduce")  # whose code is elsewhere
        job = submit(self.node, build, current, name, destination, None if is_line_magic else source)
        if is_line_magic:
            job = replace(job, first=replace(job.first, source=f"{source}{job.first.source}"))
        return start(Driver(job), wait)

    def trace(self, records: int | None = None) -> Trace:
        """Run a sample in this process, and keep what each step did with it."""
        current = settings.current()
        return trace_plan(self.node, current, None if records is None else settings.parse_count(records))

    def explain(self) -> str:
        """The steps, and whether each function compiles for a sample of the input."""
        current = settings.current()
        return Explanation(mask(rehearsed(make_plan(self.node, current, build)).explain(), current))

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(Job, name):
            raise AttributeError(f"a Pipeline has no {name!r}; run it first, as in .run().{name}")
        methods = ", ".join(method for method in vars(Pipeline) if not method.startswith("_"))
        raise AttributeError(f"a Pipeline has no {name!r}; its methods are {methods}")

    def __repr__(self) -> str:
        return "<Pipeline: .run() runs it, .explain() shows its steps>"


def _gives_pairs(node: graph.Node) -> bool:
    """Whether it is certain that the result has just `key` and `value`."""
    if isinstance(node, graph.Apply):
        return not (node.step.script or node.step.schema) and node.step.gives_pairs(
            _gives_pairs(node.sources[0])
        )
    return isinstance(node, graph.Files | graph.Join)


def _fraction(given: Any) -> float:
    with suppress(ValueError, TypeError):
        is_percent = isinstance(given, str) and given.endswith("%")
        if 0 <= (fraction := float(given[:-1]) / 100 if is_percent else float(given)) <= 1:
            return fraction
    raise UsageError(f"{given!r} is not a fraction from 0 to 1; for a number of rows, use take")


def from_(
    *inputs: Any,
    format: str | None = None,
    encoding: str | Mapping[str, str] | None = None,
    encoding_errors: str | None = None,
    skip_lines: int | None = None,
    delimiter: str | None = None,
    columns: str | Sequence[str] | None = None,
    escape: str | None = None,
    tag: str | None = None,
    record_start: str | re.Pattern[str] | None = None,
    record_delimiter: str | None = None,
    split_size: int | str | None = None,
) -> Pipeline:
    """A pipeline over files, folders, globs, URLs, pandas or Dask DataFrames, jobs or other pipelines.

    format            text (the default), csv, tsv, jsonl, json, xml, wholefile or binary; Parquet and
                      SequenceFile are recognised
    encoding          a codec (UTF-8), or a map from name patterns to codecs
    encoding_errors   such as "replace", for bytes that do not decode
    skip_lines        lines to drop at the start of each file
    delimiter         of CSV fields
    columns           names for the fields of a file with no header
    escape            a backslash, for CSV that escapes quotes with one
    tag               of the XML elements that are records
    record_start      a regular expression; a record begins at each line that it matches the beginning of
    record_delimiter  text that ends a record, in place of a line end
    split_size        bytes for each map task, such as "64MB"
    """
    for_files: dict[str, Any] = {"format": format, "encoding": encoding, "encoding_errors": encoding_errors}
    for_files |= {"skip_lines": skip_lines, "delimiter": delimiter, "columns": columns, "escape": escape}
    for_files |= {"tag": tag, "record_start": record_start, "record_delimiter": record_delimiter}
    options = ReadOptions(**for_files, split_size=split_size)  # type: ignore[arg-type]
    flat = [item for given in inputs for item in (given if isinstance(given, list | tuple) else [given])]
    nodes: list[graph.Node] = []
    for are_paths, items in groupby(flat, lambda item: isinstance(item, str | os.PathLike)):
        if are_paths:
            nodes.append(graph.Files((), tuple(map(os.fspath, items)), options))
        else:
            nodes += (_node_of(item, options.split_size) for item in items)
    if not nodes:
        raise UsageError("name an input: a file, a folder, a glob, a URL, a DataFrame or a job")
    idle = [name for name, value in for_files.items() if value]
    if idle and not any(isinstance(item, str | os.PathLike) for item in flat):
        raise UsageError(f"{idle[0]} says how to read files, and no input here is a path; leave it out")
    return Pipeline(nodes[0] if len(nodes) == 1 else graph.Union(tuple(nodes)))


def _node_of(item: Any, split_size: int | None) -> graph.Node:
    if isinstance(item, Pipeline):
        return _with_split_size(item.node, split_size) if split_size else item.node
    if isinstance(item, Job):
        return graph.InMemory((), item.id, lambda: item.result, split_size)
    if hasattr(item, "columns") and type(item).__module__.startswith(("pandas", "dask", "geopandas")):
        plan = plan_dataframe(item)
        return graph.InMemory((), "DataFrame", lambda: plan, split_size)
    raise UsageError(
        f"{brief(item)} is not an input; give a path, a pandas or Dask DataFrame or a job, "
        "or use mr.from_records for values in memory"
    )


def _with_split_size(node: graph.Node, size: int) -> graph.Node:
    if isinstance(node, graph.InMemory):
        return replace(node, split_size=size)
    if isinstance(node, graph.Files):
        return replace(node, options=replace(node.options, split_size=size))
    if isinstance(node, graph.Union):
        return graph.Union(tuple(_with_split_size(source, size) for source in node.sources))
    raise UsageError("split_size is for an input, and this pipeline has steps; give it where that begins")


def from_records(values: Iterable[Any], *, split_size: int | str | None = None) -> Pipeline:
    """A pipeline over values in memory. Each one's key is its position."""
    plan = plan_records(values)
    size = None if split_size is None else settings.parse_size(split_size)
    return Pipeline(graph.InMemory((), "records", lambda: plan, size))


def read(
    path: PathName,
    schema: str | None = None,
    *,
    format: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    columns: str | Sequence[str] | None = None,
    escape: str | None = None,
) -> pd.DataFrame:
    """An output folder as a DataFrame, with the names and types that its job had.

    The keywords are those of `from_`, for the folders of other tools.
    """
    parsed, current = None if schema is None else parse_schema(schema), settings.current()
    options = ReadOptions(format, encoding, delimiter=delimiter, columns=columns, escape=escape)
    if files := list_inputs(path, current):
        return read_output(files, parsed, options)
    return empty_output(stored_in(locate(os.fspath(path), current)), parsed)
