"""`%hadoop jar hadoop-streaming.jar ...`: Streaming's command line, run on our engine."""

from __future__ import annotations

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path
from xml.etree import ElementTree

from mr_magics.core import settings
from mr_magics.core.errors import UsageError, unknown_name
from mr_magics.core.settings import Settings
from mr_magics.engine.driver.output import Destination
from mr_magics.engine.driver.run import Driver
from mr_magics.engine.driver.submission import submit
from mr_magics.engine.plan import graph
from mr_magics.engine.plan.stages import BuiltStep
from mr_magics.formats.read.files import HADOOP_BLOCK
from mr_magics.formats.read.options import ReadOptions
from mr_magics.formats.write.parts import WriteOptions
from mr_magics.handle import Job, start
from mr_magics.languages.hadoop import Properties
from mr_magics.languages.registry import build
from mr_magics.languages.streaming.build import INPUT_FORMAT, INPUT_FORMATS, Streaming
from mr_magics.step import Step
from mr_magics.storage.listing import list_inputs
from mr_magics.storage.paths import find_resource, locate
from mr_magics.storage.tree import stat

Options = defaultdict[str, list[str]]
_LISTS = ("-input", "-file")  # each takes any number of words
_REPEATED = (*_LISTS, "-files", "-cacheFile", "-cmdenv", "-D", "-jobconf", "-conf")
AS_PROPERTIES = {
    "-fs": "fs.defaultFS",
    "-numReduceTasks": "mapreduce.job.reduces",
    "-inputformat": INPUT_FORMAT,
    "-outputformat": "mapred.output.format.class",
}
IGNORED = ("-jt", "-libjars", "-mapdebug", "-reducedebug", "-verbose", "-debug", "-lazyOutput")
_FLAGS = ("-verbose", "-debug", "-lazyOutput", "-background")
_REFUSED = {
    "-archives": "unpack the archive, and ship its folder with -files",
    "-cacheArchive": "unpack the archive, and ship its folder with -files",
    "-inputreader": "commands read lines",
    "-io": "commands read and print lines of text",
}
_SINGLE = ("-output", "-mapper", "-combiner", "-reducer", "-partitioner", "-background", *AS_PROPERTIES)
_KNOWN = (*_REPEATED, *_SINGLE, *IGNORED, *_REFUSED)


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
    driver = Driver(submit(node, build, current, properties.text("mapreduce.job.name"), destination, source))
    return start(driver, wait="-background" not in single)


def parse_options(arguments: list[str]) -> Options:
    options: Options = defaultdict(list)
    words = arguments[::-1]
    while words:
        word = words.pop()
        option = word[1:] if word.startswith("--") else word
        if re.fullmatch(r"-D.+", option, re.DOTALL):
            option, words = "-D", [*words, option[2:]]
        if not option.startswith("-"):
            raise UsageError(f"{word!r} follows no option; put a command with arguments in quotes")
        if option not in _KNOWN:
            raise unknown_name("Streaming option", word, (*_REPEATED, *_SINGLE))
        if option not in _FLAGS and (not words or words[-1] in _KNOWN):
            raise UsageError(f"{option} needs a value")
        if options[option] and option not in _REPEATED:
            raise UsageError(f"{option} is given twice")
        options[option].append("" if option in _FLAGS else words.pop())
        while option in _LISTS and words and not words[-1].startswith("-"):
            options[option].append(words.pop())
        if option in _REFUSED and options[option] != ["text"]:
            raise UsageError(f"{option} is not supported: {_REFUSED[option]}")
    return options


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


_CODECS = {
    "DefaultCodec": "deflate",
    "DeflateCodec": "deflate",
    "GzipCodec": "gzip",
    "BZip2Codec": "bzip2",
    "ZStandardCodec": "zstd",
}


def _write_options(properties: Properties) -> WriteOptions:
    properties.java_class("mapred.output.format.class", ["TextOutputFormat"])
    compression = None
    if properties.flag("mapreduce.output.fileoutputformat.compress", False):
        codec = properties.java_class("mapreduce.output.fileoutputformat.compress.codec", list(_CODECS))
        compression = _CODECS[codec]
    separator = properties.separator("mapreduce.output.textoutputformat.separator", may_be_empty=True)
    return WriteOptions("raw", compression, separator)
