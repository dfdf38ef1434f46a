"""A job's output folder: checked before the job starts, and written from its result at the end."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_
from typing import Any

from mr_magics.core.errors import UsageError
from mr_magics.core.settings import Settings
from mr_magics.core.task import TaskContext
from mr_magics.engine.driver.dispatch import Dispatcher, Task
from mr_magics.engine.plan.stages import Plan, StepSpec
from mr_magics.engine.result import Result, Rows
from mr_magics.engine.worker.file_tasks import SettleTypes, Write, Written
from mr_magics.formats.compression import inner_suffix
from mr_magics.formats.partitions import texts_in
from mr_magics.formats.read.options import BY_SUFFIX, ReadOptions
from mr_magics.formats.read.splits import FileSplit
from mr_magics.formats.schema.fields import PAIR, Schema
from mr_magics.formats.schema.stored import StoredSchema, StoredType
from mr_magics.formats.write.parts import WriteOptions, keeps_keys
from mr_magics.storage.commit.output import OutputFolder
from mr_magics.storage.location import InputFile, Location
from mr_magics.storage.paths import locate_new


@dataclass(frozen=True)
class Destination:
    """As the user has asked for it."""

    path: str
    options: WriteOptions
    overwrite: bool = False
    append: bool = False


@dataclass(frozen=True)
class Output:
    folder: OutputFolder
    options: WriteOptions
    append: bool = False
    has_columns: bool = True  # and not the lines of a command or of a protocol
    earlier: StoredSchema | None = None  # of the parts that it is added to


def checked_output(destination: Destination, plan: Plan, settings: Settings) -> Output:
    location, options, stage = locate_new(destination.path, settings), destination.options, plan.stages[-1]
    folder = OutputFolder(
        location, overwrite=destination.overwrite, inputs=plan.files, append=destination.append
    )
    folder.check()
    last, has_columns = plan.built.get(stage.step), options.format != "raw"
    if last and not last.step.schema and options.format == "text" and not options.partition_by:
        has_columns = not (last.keep_lines or last.emits_lines)
        if last.keep_lines:
            last.keep_lines()
        if last.emits_lines:
            options = replace(options, format="raw")
    plan.stages[-1] = replace(stage, goes_to_text=options.format == "text")
    output = Output(
        folder, options, destination.append, has_columns, _earlier(folder) if destination.append else None
    )
    if stage.schema:
        options.check_columns(stage.schema)
    _columns_to_write(output, stage.schema, are_rows=True)
    return output


def write_output(
    result: Result, output: Output, staging: Location, step: StepSpec, dispatcher: Dispatcher
) -> None:
    """A task writes each part into `staging`, and a commit then publishes them all."""
    options, kinds, is_empty = output.options, result.kinds, not result.rows.count
    schema = kinds.schema(result.schema)
    if not is_empty:
        options.check_columns(schema)
        ordered = _columns_to_write(output, schema or PAIR, bool(kinds.are_rows))
        schema = schema and ordered
    parts = (
        []
        if is_empty and (output.append or options.partition_by)
        else result.output_parts(bool(options.partition_by))
    )
    types = (
        _parquet_types(result, parts, schema, output, step, dispatcher)
        if options.format == "parquet"
        else None
    )
    typed = (
        options.partition_by if options.format == "parquet" else (schema or PAIR).names * output.has_columns
    )
    writes = [
        Task(Write(rows, staging, options, schema, step, kinds, types, typed), rows.size) for rows in parts
    ]
    written: list[Written] = dispatcher.run(dispatcher.progress.add_phase("write", step.number), writes)
    new = _stored_schema(output, result, schema, written, types)
    store = partial(_schema_after, output, new) if output.has_columns or output.earlier else None
    output.folder.commit(_final_names(written, options), dispatcher.stopping.last_chance, schema=store)


def _final_names(written: Sequence[Written], options: WriteOptions) -> dict[str, str]:
    names, counts = {}, Counter[str]()
    for folder, staged in (part for one in written for part in one.staged.items()):
        names[f"{folder}/part-{counts[folder]:05}{options.suffix}".lstrip("/")] = staged
        counts[folder] += 1
    return names


def _parquet_types(
    result: Result,
    parts: Sequence[Rows],
    schema: Schema | None,
    output: Output,
    step: StepSpec,
    dispatcher: Dispatcher,
) -> dict[str, Any] | None:
    """All parts agree on them, also with those that the folder has."""
    from mr_magics.formats.write import parquet

    if not parts:
        return None
    if result.kinds.are_plain or not result.rows.count:
        settled = [parquet.plain_types(schema, result.kinds)]
    else:
        scans = [Task(SettleTypes(rows, schema, step), rows.size) for rows in parts]
        settled = dispatcher.run(dispatcher.progress.add_phase("scan", step.number), scans)
    types = parquet.final_types(settled, output.options.stored_columns(schema), result.kinds)
    if not (output.earlier and output.earlier.names):
        return types
    with _appending(output), (output.folder.location / output.folder.existing_parts()[0]).open() as part:
        return parquet.types_to_append(types, part)


def _stored_schema(
    output: Output,
    result: Result,
    schema: Schema | None,
    written: Sequence[Written],
    parquet: dict[str, Any] | None,
) -> StoredSchema:
    options, known = output.options, schema or PAIR
    layout = _layout(options)
    if not output.has_columns or not (result.rows.count or result.schema or written):
        return layout
    return replace(
        layout,
        names=known.names,
        declared=tuple(kind.name if kind else None for kind in known.types),
        types=tuple(
            reduce(or_, (one.types.get(name, StoredType()) for one in written), StoredType())
            for name in known.names
        ),
        checksums=tuple(checksum for one in written for checksum in one.checksums),
        has_rows=bool(result.rows.count),
        keeps_keys=options.format == "text" and keeps_keys(result.schema, result.kinds),
        parquet_types=output.earlier.parquet_types if output.earlier else _spelled(parquet or {}) or None,
    )


def _spelled(types: dict[str, Any]) -> str:
    return ", ".join(f"{name}: {kind}" for name, kind in types.items())


def _layout(options: WriteOptions) -> StoredSchema:
    return StoredSchema(
        "text" if options.format == "raw" else str(options.format), partition_by=options.partition_by
    )


# Appending


@contextlib.contextmanager
def _appending(output: Output) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        advice = "Give the same options, and declare the same columns in a schema; or use another folder."
        raise UsageError(f"cannot append to {output.folder.location}: {error}. {advice}") from None


def _earlier(folder: OutputFolder) -> StoredSchema | None:
    """Where no schema says, the first part shows the names."""
    parts, stored = folder.existing_parts(), StoredSchema.parsed(folder.stored_schema())
    if not parts or (stored and stored.names):
        return stored if parts else None
    suffix, part, partition_by = inner_suffix(parts[0]), folder.location / parts[0], tuple(texts_in(parts[0]))
    format, names = "parquet" if suffix == ".parquet" else BY_SUFFIX.get(suffix, "text"), tuple[str, ...]()
    if format != "text":
        file = InputFile(part, part.size(), part.name)
        batch = next(
            filter(len, FileSplit(file, ReadOptions(format), 0, file.size).read(TaskContext())), None
        )
        names = (*batch.pair(0)[1], *partition_by) if batch else ()
    return StoredSchema(format, names, (None,) * len(names), (StoredType(),) * len(names), partition_by)


def _columns_to_write(output: Output, schema: Schema | None, are_rows: bool) -> Schema | None:
    """Rows take the order of the earlier parts' columns. It raises unless the names are theirs."""
    if not (earlier := output.earlier):
        return schema
    new = _layout(output.options)
    if schema:
        if are_rows and sorted(schema.names) == sorted(earlier.names):
            declared = dict(zip(schema.names, schema.types, strict=True))
            schema = Schema(earlier.names, tuple(declared[name] for name in earlier.names))
        new = replace(new, names=schema.names)
    with _appending(output):
        earlier.check_columns(new)
    return schema


def _schema_after(output: Output, new: StoredSchema, found: bytes | None) -> bytes:
    """Under the commit's lock, as another job may have appended meanwhile."""
    stored = StoredSchema.parsed(found)
    if stored and stored.names and new.names:
        with _appending(output):
            return stored.followed_by(new).to_bytes()
    if stored and stored.names and output.has_columns:  # nothing is added
        return stored.to_bytes()
    return (
        _layout(output.options) if output.earlier else new
    ).to_bytes()  # the earlier parts' types are unknown
