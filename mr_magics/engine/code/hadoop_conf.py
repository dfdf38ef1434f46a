"""Hadoop's properties in the `conf` of a Python or JavaScript step: honoured, refused, or logged as idle."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from mr_magics.engine.code.built import BuiltStep
from mr_magics.engine.code.step import Step
from mr_magics.errors import UsageError
from mr_magics.programs.streaming.properties import Properties

_OWN_SETTINGS = ("mr.combiner.check", "mr.compile.verify")
_INSTEAD = {
    r"mapreduce\.output\.fileoutputformat\.compress(\.codec)?": "use compression= (--compression)",
    r"mapreduce\.output\.textoutputformat\.separator": "join the fields in the reducer",
    r"mapreduce\.input\.keyvaluelinerecordreader\..*": "split the line in the mapper",
    r"mapreduce\.partition\..*|num\.key\.fields\.for\.partition": "use order_by or sort_values",
    r"(stream\.(num\.)?|mapreduce\.)(map|reduce)\.(in|out)put\.(key\.)?field.*": "yield that key",
    r"mapreduce\.(map|reduce)\.env": "set the variables in the notebook, or in worker_init",
    r"mapreduce\.(map|reduce)\.(failures\.maxpercent|skip\..*)": "use skip_bad_records",
    r"mapreduce\.(input\.fileinputformat\.inputdir|output\.fileoutputformat\.outputdir)": "give the path",
    r"fs\.defaultFS": "use the setting default_fs",
}
"""Those that a Streaming job may have, and what takes their place here."""


def under_properties(step: Step, build: Callable[[Step], BuiltStep]) -> BuiltStep:
    properties = Properties(step.conf or {})
    for name, value in properties.values.items():
        advice = next((advice for pattern, advice in _INSTEAD.items() if re.fullmatch(pattern, name)), None)
        if advice and value != "false":
            raise UsageError(f"{name}={value} would change the result, and is only for Streaming; {advice}")
    reducers = properties.count("mapreduce.job.reduces", -1, least=0)
    attempts = {phase: properties.count(f"mapreduce.{phase}.maxattempts", 0) for phase in ("map", "reduce")}
    unknown = (name for name in properties.values if name.startswith("mr.") and name not in _OWN_SETTINGS)
    log = [*properties.log_lines(), *(f"{name} is no setting of the engine's" for name in unknown)]
    built = build(replace(step, reducers=reducers) if step.reducers is None and reducers >= 0 else step)
    return replace(built, attempts=attempts, log=built.log + "".join(f"{line}\n" for line in log))


def job_name(steps: list[BuiltStep]) -> str | None:
    names = (Properties(built.step.conf or {}).text("mapreduce.job.name") for built in steps)
    return next(filter(None, names), None)
