"""The options of Hadoop Streaming's command line."""

from __future__ import annotations

import re
from collections import defaultdict

from mr_magics.errors import UsageError, unknown_name
from mr_magics.programs.streaming.building import INPUT_FORMAT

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
