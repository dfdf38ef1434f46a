"""`%hadoop jar hadoop-streaming.jar ...`: Streaming's command line, run on our engine."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path
from xml.etree import ElementTree

from mr_magics import settings
from mr_magics.engine import graph
from mr_magics.engine.code.built import BuiltStep
from mr_magics.engine.code.step import Step
from mr_magics.engine.code.streaming import Streaming
from mr_magics.engine.driver import Driver
from mr_magics.engine.submission import Destination, submit
from mr_magics.errors import UsageError
from mr_magics.formats.inputs import HADOOP_BLOCK
from mr_magics.formats.options import ReadOptions
from mr_magics.formats.writers import WriteOptions
from mr_magics.job import Job, start
from mr_magics.magics.hadoop.streaming_options import AS_PROPERTIES, IGNORED, Options, parse_options
from mr_magics.programs.streaming.building import INPUT_FORMAT, INPUT_FORMATS
from mr_magics.programs.streaming.properties import Properties
from mr_magics.settings import Settings
from mr_magics.storage.listing import list_inputs
from mr_magics.storage.paths import find_resource, locate
from mr_magics.storage.tree import stat

_CODECS = {
    "DefaultCodec": "deflate",
    "DeflateCodec": "deflate",
    "GzipCodec": "gzip",
    "BZip2Codec": "bzip2",
    "ZStandardCodec": "zstd",
}


@dataclass(frozen=True)
class _Built:
    """A script that was built ahead, with the properties that the command line has already used."""

    step: BuiltStep

    def build(self, step: Step, settings: Settings) -> list[BuiltStep]:
        return [self.step]


def run_streaming(arguments: list[str], source: str) -> Job:
    """Runs the words after the jar. `source` is the line that the history shows."""
    options, current = parse_options(arguments), settings.current()
    single = {option: values[0] for option, values in options.items() if values}
    for needed in ("-input", "-output"):
        if needed not in single:
            raise UsageError(f"Streaming needs {needed} PATH")
    properties = Properties(dict(_properties(options, current)))
    if root := properties.text("fs.defaultFS"):
        current = replace(current, default_fs=None if root in ("file:///", "local") else root)
    inputs = tuple(path for paths in options["-input"] for path in _paths(paths))
    files = graph.Files((), inputs, _read_options(properties, inputs, current))
    destination = Destination(_new_folder(single["-output"], current), _write_options(properties))
    script = Streaming(
        single.get("-mapper"),
        single.get("-reducer"),
        combiner=single.get("-combiner"),
        partitioner=single.get("-partitioner"),
        environment=dict(_assignment("-cmdenv", text) for text in options["-cmdenv"]),
    )
    built = script.build_with(properties, Step(script, files=list(_files(options))), current)
    ignored = "".join(
        f"Ignored {option}, which has no effect here\n" for option in IGNORED if option in single
    )
    node = graph.Apply((files,), Step(_Built(replace(built, log=ignored + built.log))))
    driver = Driver(submit(node, current, properties.text("mapreduce.job.name"), destination, source))
    return start(driver, wait="-background" not in single)


def _assignment(option: str, text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise UsageError(f"{option} takes name=value, not {text!r}")
    return name, value


def _properties(options: Options, current: Settings) -> Iterator[tuple[str, str]]:
    """Later ones win."""
    for name in options["-conf"]:
        try:
            entries = ElementTree.fromstring(find_resource(name, current).read()).iter("property")
        except ElementTree.ParseError as error:
            raise UsageError(f"-conf: {name} is not a Hadoop configuration file ({error})") from None
        yield from ((entry.findtext("name", "").strip(), entry.findtext("value", "")) for entry in entries)
    yield from (_assignment(option, text) for option in ("-D", "-jobconf") for text in options[option])
    yield from ((name, value) for option, name in AS_PROPERTIES.items() for value in options[option])


def _paths(text: str) -> list[str]:
    """Commas separate them, outside braces."""
    return [text] if os.path.exists(text) else re.split(r",(?![^{]*\})", text)


def _files(options: Options) -> Iterator[str]:
    """A folder goes with all that it holds."""
    given = [*options["-file"], *options["-files"], *options["-cacheFile"]]
    for entry in (entry for text in given for entry in _paths(text)):
        path, _, alias = entry.partition("#")
        if not os.path.isdir(path):
            matches = [] if os.path.exists(path) else sorted(glob.glob(path))  # a shell's work
            yield from matches or [entry]
            continue
        folder = Path(path).resolve()
        for file in sorted(filter(Path.is_file, folder.rglob("*"))):
            yield f"{file}#{alias or folder.name}/{file.relative_to(folder).as_posix()}"


def _read_options(properties: Properties, inputs: tuple[str, ...], current: Settings) -> ReadOptions:
    """Splits are sized as the old API, which Streaming uses, sizes them."""
    properties.flag("mapreduce.input.fileinputformat.input.dir.recursive", True)  # folders always are
    maps = properties.count("mapreduce.job.maps", 1, least=0)
    size = properties.count("mapreduce.input.fileinputformat.split.maxsize", HADOOP_BLOCK)
    if maps > 1:
        total = sum(file.size for path in inputs for file in list_inputs(path, current))
        size = min(size, ceil(total / maps))
    size = max(size, properties.count("mapreduce.input.fileinputformat.split.minsize", 1, least=0), 1)
    is_text = not properties.java_class(INPUT_FORMAT, INPUT_FORMATS).startswith("SequenceFile")
    chosen = None if size == HADOOP_BLOCK else size
    return ReadOptions(None if is_text else "sequencefile", split_size=chosen, raw=is_text)


def _new_folder(path: str, current: Settings) -> str:
    if stat(location := locate(path, current)):
        raise FileExistsError(
            f"Output directory {location} already exists; choose another, or remove it with %hadoop fs -rm -r"
        )
    return path


def _write_options(properties: Properties) -> WriteOptions:
    properties.java_class("mapred.output.format.class", ["TextOutputFormat"])
    compression = None
    if properties.flag("mapreduce.output.fileoutputformat.compress", False):
        codec = properties.java_class("mapreduce.output.fileoutputformat.compress.codec", list(_CODECS))
        compression = _CODECS[codec]
    separator = properties.separator("mapreduce.output.textoutputformat.separator", may_be_empty=True)
    return WriteOptions("raw", compression, separator)
