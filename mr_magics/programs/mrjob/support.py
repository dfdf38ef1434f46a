"""The parts of mrjob that need Hadoop, Spark or a shell."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from mr_magics.errors import UsageError

_COMMANDS = [f"{role}_{kind}" for role in ("mapper", "combiner", "reducer") for kind in ("cmd", "pre_filter")]
_CHANGES_KEYS = re.compile(r"mapred(uce)?\..*(comparator|groupfn).*|stream\.(num\.)?map\.output\..*")


def refuse_what_cannot_run(job: Any, steps: Sequence[Any]) -> None:
    name = type(job).__name__
    if not steps:
        raise UsageError(f"{name} defines no mapper, reducer or steps")
    for number, step in enumerate(steps, 1):
        if problem := _problem(step, number):
            raise UsageError(f"step {number} of {name} {problem}")
    if job.hadoop_input_format():
        raise UsageError(f"{name} sets HADOOP_INPUT_FORMAT, which needs Hadoop; remove it, and use format=")
    if job.archives():
        raise UsageError(f"{name} sets ARCHIVES, which is not supported; unpack them, and use DIRS")
    for jobconf in [job.jobconf(), job.options.jobconf, *(step["jobconf"] for step in steps)]:
        if setting := next(filter(_CHANGES_KEYS.fullmatch, jobconf or ()), None):
            raise UsageError(
                f"{name} sets {setting}, which would change how keys group or sort, and is not supported; "
                "remove it, and use SORT_VALUES or order_by"
            )


def _problem(step: Any, number: int) -> str | None:
    if not hasattr(step, "has_explicit_mapper"):
        return f"is a {type(step).__name__}, and only an MRStep can run here"
    if command := next((name for name in _COMMANDS if step[name]), None):
        return (
            f"has a {command}; write it in Python, or run the command with %hadoop jar hadoop-streaming.jar"
        )
    if step["mapper_raw"] and number > 1:
        return "has a mapper_raw, which only the first step may have"
    return None


def ignored_settings(job: Any) -> str:
    """Lines for the log. These only decide which file a pair lands in."""
    settings = {"HADOOP_OUTPUT_FORMAT": job.hadoop_output_format(), "PARTITIONER": job.partitioner()}
    return "".join(f"Ignored {name}, which needs Hadoop\n" for name, value in settings.items() if value)
