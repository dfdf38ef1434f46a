"""Runs a cell's body as IPython runs any cell, and then its request, as a thin layer over the Python API."""

from __future__ import annotations

import ast
import re
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from IPython.display import display

from mr_magics.core.errors import UsageError, shown_as
from mr_magics.display import chart
from mr_magics.display.job.so_far import SoFar
from mr_magics.handle import Job
from mr_magics.languages.javascript.build import JavaScript
from mr_magics.languages.mrjob.importing import stand_ins_for
from mr_magics.languages.python.script import steps_defined
from mr_magics.magics.line import as_text
from mr_magics.magics.mapreduce.options import READING, RECORDS, spelled
from mr_magics.magics.mapreduce.request import Request
from mr_magics.magics.tracebacks import users_frames_only
from mr_magics.pipeline import Explanation, from_
from mr_magics.step import Step
from mr_magics.trace import Trace

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


_NOT_FOR_JAVA = (
    *READING,
    *RECORDS,
    *("reducers", "sort_values", "state", "skip_bad_records", "files", "args", "batch_size"),
    *("output_format", "compression", "partition_by", "append", "trace", "explain", "reuse"),
)


_LAUNCHER = re.compile(r"if __name__ == '__main__':\n +\w+\.run\(\)")


def run_mapreduce(shell: InteractiveShell, request: Request, body: str | None, cell: str | None) -> object:
    """`cell` is what the history shows. Without a body, the job is in the request's script."""
    given, so_far = request.given, SoFar(partial(_chart, request) if "chart" in request.given else None)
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
            with so_far.shown() if given.keys() & {"chart", "take"} else nullcontext():
                job = request.run(pipeline, cell)
            if "chart" not in given:
                so_far.settle()
            value = _value_of(job, given)
    dry_run = next((name for name in ("explain", "trace") if name in given), None)
    if name := given.get("into"):
        if dry_run and not isinstance(shell.user_ns.get(name, value), Trace | Explanation):
            print(f"{name} is left as it is: --into takes effect without {spelled(dry_run)}")
        else:
            shell.user_ns[name] = value
    if "chart" in given and not dry_run:
        frame = value.df if isinstance(value, Job) else value
        try:
            figure = _chart(request, frame)
        except UsageError:
            so_far.settle()
            display(value)  # the job has run, and its result is not the mistake
            raise
        if not so_far.settle(figure):
            display(figure)
    return value


def _chart(request: Request, frame: Any) -> Any:
    return getattr(chart, request.given["chart"])(frame, **request.chart_options())


def _steps(shell: InteractiveShell, request: Request, body: str | None) -> list[Step]:
    options = request.options
    if body is None:
        return request.steps_without_a_cell()
    if request.language == "js":
        return [replace(options, script=JavaScript(body, name="<cell>"))]
    return steps_defined(run_body(shell, body), shell.user_ns, options)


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
    return job if "output" in given else job.df


def run_body(shell: InteractiveShell, body: str) -> str:
    """Gives the plain Python that ran. Blank lines at the start are kept, so that line numbers hold."""
    code = re.sub(r"\A(?:[^\S\n]*\n)+", "", body)
    source: str = "\n" * (body.count("\n") - code.count("\n")) + shell.transform_cell(code)
    running = shell.displayhook.exec_result
    name = shell.compile.cache(source, (running and running.execution_count) or shell.execution_count)
    compiled = _compile(shell, source, name)
    with stand_ins_for(source), users_frames_only(shell):
        exec(compiled, shell.user_global_ns, shell.user_ns)
    return source


def _compile(shell: InteractiveShell, source: str, name: str) -> Any:
    try:
        tree = shell.transform_ast(shell.compile.ast_parse(source, name))
        # A pasted mrjob script ends by starting itself with the command line, which here is the kernel's.
        tree.body = [node for node in tree.body if not _is_launcher(node)]
        return shell.compile(tree, name, "exec")
    except SyntaxError as error:
        # IPython would show a SyntaxError from inside a magic under all of our frames.
        mistake = UsageError(f"{type(error).__name__} in line {error.lineno}: {error.msg}")
        raise shown_as(mistake, shell.SyntaxTB.structured_traceback(type(error), error, None)) from error


def _is_launcher(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and bool(_LAUNCHER.fullmatch(ast.unparse(node)))
