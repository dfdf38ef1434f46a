"""What a `%%mapreduce` line asks for, checked as far as can be before the cell's body runs."""

from __future__ import annotations

import keyword
from collections.abc import Mapping, Sequence
from typing import Any

from mr_magics.core.errors import UsageError, about, choice
from mr_magics.core.settings import parse_count
from mr_magics.display import chart
from mr_magics.formats.read.options import FORMATS
from mr_magics.formats.write.parts import OUTPUT_FORMATS, WriteOptions
from mr_magics.magics.line import as_text
from mr_magics.magics.mapreduce.options import READING, spelled
from mr_magics.pipeline import Pipeline, from_
from mr_magics.step import STATES, Step

_LANGUAGES = ("python", "js", "java")
CHOICES = {
    "--chart": chart.KINDS,
    "--format": FORMATS,
    "--lang": _LANGUAGES,
    "--output-format": OUTPUT_FORMATS,
    "--state": STATES,
}
_NEEDS = {
    **dict.fromkeys(("output_format", "compression", "overwrite"), "output"),
    **dict.fromkeys(("x", "y", "title"), "chart"),
}
_EXCLUSIVE = (("trace", "explain"), ("chart", "background"), ("script", "lang"))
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
        self.source = from_(*inputs, **reading)
        self.options = Step(
            schema=given.get("schema"),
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

    def pipeline(self, steps: Sequence[Step], source: Pipeline | None = None) -> Pipeline:
        pipeline = source or self.source
        for step in steps:
            pipeline = pipeline.map_reduce(step)
        if "order_by" in self.given:
            pipeline = pipeline.order_by(self.given["order_by"])
        return pipeline.take(self.given["take"]) if "take" in self.given else pipeline

    def chart_options(self) -> dict[str, Any]:
        options = {name: self.given[name] for name in ("x", "title") if name in self.given}
        return options | ({"y": _listed(self.given["y"])} if "y" in self.given else {})

    def _check_result(self) -> None:
        given, schema = self.given, self.options.parsed_schema()
        name = given.get("into", "_")
        if not name.isidentifier() or keyword.iskeyword(name):
            raise UsageError(f"--into takes the name of a variable, not {name!r}")
        if "output" in given:
            WriteOptions(given.get("output_format"), given.get("compression"))
        self.pipeline([self.options] if schema else [])
        if "chart" in given:
            given["chart"] = choice("chart", given["chart"], chart.KINDS)
            options = self.chart_options()
            if schema:
                chart.check_columns([options.get("x"), *options.get("y", ())], schema.names)


def _check_together(given: Mapping[str, Any]) -> None:
    for name, needed in _NEEDS.items():
        if name in given and needed not in given:
            raise UsageError(f"{spelled(name)} needs {spelled(needed)}")
    for one, other in _EXCLUSIVE:
        if one in given and other in given:
            raise UsageError(f"give {spelled(one)} or {spelled(other)}, not both")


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
