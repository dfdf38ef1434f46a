"""Runs a request, as a thin layer over the Python API."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from IPython.display import display

from mr_magics.display import chart
from mr_magics.engine.code.javascript import JavaScript
from mr_magics.engine.code.script import steps_defined
from mr_magics.engine.code.step import Step
from mr_magics.errors import JobFailed, UsageError
from mr_magics.job import Job
from mr_magics.magics.line import as_text
from mr_magics.magics.mapreduce.body import run_body
from mr_magics.magics.mapreduce.options import READING, spelled
from mr_magics.magics.mapreduce.request import Request
from mr_magics.magics.tracebacks import users_frames_only
from mr_magics.pipeline import Pipeline, from_

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

_NOT_FOR_JAVA = (
    *READING,
    *("reducers", "sort_values", "state", "skip_bad_records", "files", "args"),
    *("output_format", "compression", "trace", "explain"),
)


def run_mapreduce(shell: InteractiveShell, request: Request, body: str | None, cell: str | None) -> object:
    """`cell` is what the history shows. Without a body, the job is in the request's script."""
    given = request.given
    if body is not None and "script" in given:
        raise UsageError("a cell holds its own job; for a job in a file, write %mapreduce with one %")
    if body is not None and request.language == "java":
        value: Any = _value_of(_run_java(request, body, cell), given)
    else:
        pipeline = request.pipeline(_steps(shell, request, body))
        if "explain" in given:
            value = pipeline.explain()
        elif "trace" in given:
            with users_frames_only(shell):
                value = pipeline.trace(request.traced)
        else:
            value = _value_of(_run(pipeline, given, cell), given)
    if "into" in given:
        shell.user_ns[given["into"]] = value
    if "chart" in given and not given.keys() & {"explain", "trace"}:
        frame = value.df if isinstance(value, Job) else value
        display(getattr(chart, given["chart"])(frame, **request.chart_options()))
    return value


def _steps(shell: InteractiveShell, request: Request, body: str | None) -> list[Step]:
    options = request.options
    if body is None:
        if "script" in request.given:
            return [replace(options, script=request.given["script"])]
        if not all(isinstance(given, Pipeline | Job) for given in request.inputs):
            raise UsageError("name the job with --script FILE, or write it in a cell under %%mapreduce")
        return [] if options == Step() else [options]
    if request.language == "js":
        return [replace(options, script=JavaScript(body, name="<cell>"))]
    return steps_defined(run_body(shell, body), shell.user_ns, options)


def _run(pipeline: Pipeline, given: dict[str, Any], cell: str | None) -> Job:
    how: dict[str, Any] = {"name": given.get("name"), "wait": "background" not in given, "source": cell}
    if "output" not in given:
        return pipeline.run(**how)
    writing = given.get("output_format"), given.get("compression"), "overwrite" in given
    return pipeline.to(given["output"], *writing, **how)


def _run_java(request: Request, source: str, cell: str | None) -> Job:
    given = request.given
    if unfit := [name for name in _NOT_FOR_JAVA if name in given]:
        raise UsageError(f"{spelled(unfit[0])} does not apply to Java; set it in the Job, or with -D")
    arranges = bool(given.keys() & {"order_by", "take"})
    if arranges and given.keys() & {"output", "background"}:
        raise UsageError("a Java job writes its own output; use --order-by and --take on it in the next cell")
    from mr_magics.magics.hadoop.java import run_java_cell

    paths = [path for one in request.inputs for path in (one if isinstance(one, list | tuple) else [one])]
    job: Job = run_java_cell(
        source,
        [as_text(path, "the input of a Java job") for path in paths],
        given.get("output"),
        schema=given.get("schema"),
        conf=request.options.conf,
        name=given.get("name"),
        overwrite="overwrite" in given,
        wait="background" not in given,
        cell=cell,
    )
    if not arranges:
        return job
    arranged = request.pipeline([Step(schema=given.get("schema"))], from_(job))
    return arranged.run(name=f"result of {job.name}")


def _value_of(job: Job, given: dict[str, Any]) -> Any:
    if "background" in given:
        return job
    if job.state == "killed":
        raise JobFailed(f"{job.id} was killed", job=job)
    return job if "output" in given else job.df
