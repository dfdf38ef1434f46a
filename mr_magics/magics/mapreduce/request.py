"""What a `%%mapreduce` line asks for, checked as far as can be before the cell's body runs."""

from __future__ import annotations

import keyword
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mr_magics.core.errors import UsageError, about, choice
from mr_magics.core.settings import parse_count
from mr_magics.display import chart
from mr_magics.formats.compression import inner_suffix
from mr_magics.formats.read.options import BY_SUFFIX, FORMATS
from mr_magics.formats.write.parts import OUTPUT_FORMATS, WriteOptions
from mr_magics.handle import Job
from mr_magics.magics.line import as_text
from mr_magics.magics.mapreduce.options import READING, RECORDS, spelled
from mr_magics.pipeline import Pipeline, from_
from mr_magics.programs.join import HOWS
from mr_magics.step import STATES, Step

_LANGUAGES = ("python", "js", "java")
CHOICES = {
    "--chart": chart.KINDS,
    "--format": FORMATS,
    "--how": HOWS,
    "--lang": _LANGUAGES,
    "--output-format": OUTPUT_FORMATS,
    "--state": STATES,
}
_NEEDS = {
    **dict.fromkeys(("output_format", "compression", "partition_by", "overwrite", "append"), "output"),
    **dict.fromkeys(("x", "y", "color", "title"), "chart"),
    **dict.fromkeys(("on", "how"), "join"),
    "seed": "sample",
}
_EXCLUSIVE = (
    ("trace", "explain"),
    ("chart", "background"),
    ("script", "lang"),
    ("overwrite", "append"),
    ("reuse", "no_reuse"),
)
_ESCAPE = re.compile(r"\\(?:[nrtfv\\]|[0-7]{1,3}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4})")
_TEXTS = ("schema", "order_by", "into", "output", "name", "args", "title")


class Request:
    def __init__(self, inputs: list[Any], given: dict[str, Any]) -> None:
        self.inputs = inputs
        self.given = given = given | {
            name: as_text(given[name], spelled(name)) for name in _TEXTS if name in given
        }
        _check_together(given)
        language = str(given.get("lang", "python")).lower().replace("javascript", "js")
        self.language = choice("language", language, _LANGUAGES)
        reading = {name: given[name] for name in READING if name in given}
        if len(reading.get("encoding", ())) == 1:
            reading["encoding"] = reading["encoding"][0]
        if isinstance(delimiter := reading.get("record_delimiter"), str):  # a line cannot hold a line end
            reading["record_delimiter"] = _ESCAPE.sub(
                lambda found: found[0].encode().decode("unicode-escape"), delimiter
            )
        self.source = self._selected(from_(*inputs, **reading), reading)
        self._makes_rows = "rows" in given and "join" not in given
        self.options = Step(
            schema=None if self._makes_rows else given.get("schema"),
            batch_size=given.get("batch_size"),
            reducers=given.get("reducers"),
            sort_values=given.get("sort_values"),
            state=given.get("state"),
            skip_bad_records=given.get("skip_bad_records"),
            files=[file for files in given.get("files", ()) for file in _listed(files)],
            conf=_conf(given),
            args=given.get("args"),
        )
        self.traced = None if given.get("trace", True) is True else _count("trace", given["trace"])
        self._check_result()

    def _selected(self, records: Pipeline, reading: dict[str, Any]) -> Pipeline:
        given = self.given
        if "sample" in given:
            records = records.sample(given["sample"], given.get("seed", 0))
        if "distinct" in given:
            records = records.distinct()
        if "join" in given:
            records = records.join(
                _other_side(given["join"], reading), _join_key(given.get("on")), given.get("how", "inner")
            )
        return records.rows() if given.keys() >= {"join", "rows"} else records

    def steps_without_a_cell(self) -> list[Step]:
        if "script" in self.given:
            return [replace(self.options, script=self.given["script"])]
        if not self.given.keys() & RECORDS and not all(
            isinstance(one, Pipeline | Job) for one in self.inputs
        ):
            raise UsageError(
                "name the job with --script FILE, or write it in a cell under %%mapreduce; "
                "to convert records as they are, give --rows"
            )
        return [] if self.options == Step() else [self.options]

    def run(self, pipeline: Pipeline, source: str | None) -> Job:
        """`source` is what the history shows."""
        given = self.given
        how: dict[str, Any] = {"name": given.get("name"), "wait": "background" not in given, "source": source}
        how["reuse"] = True if "reuse" in given else False if "no_reuse" in given else None
        if "output" not in given:
            return pipeline.run(**how)
        how |= {"partition_by": given.get("partition_by"), "append": "append" in given}
        return pipeline.to(
            given["output"], given.get("output_format"), given.get("compression"), "overwrite" in given, **how
        )

    def pipeline(self, steps: Sequence[Step], source: Pipeline | None = None) -> Pipeline:
        pipeline = source or self.source
        for step in steps:
            pipeline = pipeline.map_reduce(step)
        if self._makes_rows:
            pipeline = pipeline.rows(self.given.get("schema"))
        if "order_by" in self.given:
            pipeline = pipeline.order_by(self.given["order_by"])
        return pipeline.take(self.given["take"]) if "take" in self.given else pipeline

    def chart_options(self) -> dict[str, Any]:
        options = {name: self.given[name] for name in ("x", "color", "title") if name in self.given}
        return options | ({"y": _listed(self.given["y"])} if "y" in self.given else {})

    def _check_result(self) -> None:
        given, schema = self.given, Step(schema=self.given.get("schema")).parsed_schema()
        name = given.get("into", "_")
        if not name.isidentifier() or keyword.iskeyword(name):
            raise UsageError(f"--into takes the name of a variable, not {name!r}")
        if "output" in given:
            WriteOptions.for_folder(
                given["output"], *map(given.get, ("output_format", "compression", "partition_by"))
            )
        self.pipeline([self.options if schema else Step("job.py")])  # a job that could emit anything
        if "chart" in given:
            given["chart"] = choice("chart", given["chart"], chart.KINDS)
            options = self.chart_options()
            if schema:
                chart.check_columns(
                    [options.get("x"), options.get("color"), *options.get("y", ())], schema.names
                )


def _check_together(given: Mapping[str, Any]) -> None:
    for name, needed in _NEEDS.items():
        if name in given and needed not in given:
            raise UsageError(f"{spelled(name)} needs {spelled(needed)}")
    for one, other in _EXCLUSIVE:
        if one in given and other in given:
            raise UsageError(f"give {spelled(one)} or {spelled(other)}, not both")


def _other_side(other: Any, reading: dict[str, Any]) -> Any:
    """A path is read as its name says, or else as the input is."""
    if not isinstance(other, str | os.PathLike):
        return other
    format = BY_SUFFIX.get(inner_suffix(os.fspath(other)))
    if format == reading.get("format") or not (format or ".parquet" in os.fspath(other).lower()):
        return from_(other, **reading)
    return from_(other, format=format, encoding=reading.get("encoding"))


def _join_key(on: Any) -> Any:
    """`a,b=c` is (["a", "b"], ["a", "c"])."""
    if not isinstance(on, str):
        return on
    names = [[side.strip() for side in name.split("=", 1)] for name in on.split(",")]
    return [name[0] for name in names], [name[-1] for name in names]


def _count(name: str, value: object) -> int:
    with about(spelled(name)):
        return parse_count(value)


def _listed(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return list(value) if isinstance(value, list | tuple) else [value]


def _conf(given: Mapping[str, Any]) -> dict[str, Any]:
    conf: dict[str, Any] = {}
    for setting in given.get("conf", ()):
        if isinstance(setting, Mapping):
            conf.update(setting)
            continue
        name, equals, value = as_text(setting, "-D").partition("=")
        if not name.strip() or not equals:
            raise UsageError(f"-D takes name=value, not {setting!r}")
        conf[name.strip()] = value
    return conf
