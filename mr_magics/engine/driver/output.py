"""A job's output folder: checked before the job starts, and written from its result at the end."""

from __future__ import annotations

from dataclasses import dataclass, replace

from mr_magics.core.settings import Settings
from mr_magics.engine.driver.dispatch import Dispatcher, Task
from mr_magics.engine.plan.stages import Plan, StepSpec
from mr_magics.engine.result import Result
from mr_magics.engine.worker.file_tasks import SettleTypes, Write
from mr_magics.formats.schema.table import are_plain
from mr_magics.formats.write.parts import WriteOptions
from mr_magics.storage.commit.output import OutputFolder
from mr_magics.storage.location import Location
from mr_magics.storage.paths import locate_new


@dataclass(frozen=True)
class Destination:
    """As the user has asked for it."""

    path: str
    options: WriteOptions
    overwrite: bool = False


@dataclass(frozen=True)
class Output:
    folder: OutputFolder
    options: WriteOptions


def checked_output(destination: Destination, plan: Plan, settings: Settings) -> Output:
    location, options = locate_new(destination.path, settings), destination.options
    folder = OutputFolder(location, overwrite=destination.overwrite, inputs=plan.files)
    folder.check()
    last = plan.built.get(plan.stages[-1].step)
    if last and not last.step.schema and options.format == "text":
        if last.keep_lines:
            last.keep_lines()
        if last.emits_lines:
            options = replace(options, format="raw")
    return Output(folder, options)


def write_output(
    result: Result, output: Output, staging: Location, step: StepSpec, dispatcher: Dispatcher
) -> None:
    """A task writes each part into `staging`, and a commit then publishes them all."""
    parts, options, types = result.output_parts(), output.options, None
    if options.format == "parquet" and len(parts) > 1 and not are_plain(result.kinds):
        from mr_magics.formats.write.parquet import common_types

        scans = [Task(SettleTypes(rows, result.schema, step), rows.size) for rows in parts]
        types = common_types(dispatcher.run(dispatcher.progress.add_phase("scan", step.number), scans))
    writes = [
        Task(Write(rows, staging, options, result.schema, step, result.kinds, types), rows.size)
        for rows in parts
    ]
    staged = dispatcher.run(dispatcher.progress.add_phase("write", step.number), writes)
    names = {f"part-{number:05}{options.suffix}": name for number, name in enumerate(staged)}
    output.folder.commit(names, dispatcher.stopping.last_chance)
