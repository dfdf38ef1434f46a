from dataclasses import replace

import pytest

from mr_magics.core.errors import UsageError
from mr_magics.formats.read.options import ReadOptions


def test_takes_the_strings_of_a_magic_line():
    options = ReadOptions("CSV", "Latin-1", "replace", "2", "\\t", "a, b,c", "64MB")
    assert (options.format, options.skip_lines, options.delimiter) == ("csv", 2, "\t")
    assert (options.columns, options.split_size) == (("a", "b", "c"), 64_000_000)
    assert replace(options) == options


@pytest.mark.parametrize(
    "encoding",
    [
        "cp1251, *-8.txt=latin-1,old/*=utf-16",
        ["*-8.txt=latin-1", "old/*=utf-16", "cp1251"],
        {"*-8.txt": "latin-1", "old/*": "utf-16", "*": "cp1251"},
    ],
)
def test_encoding_maps_patterns_to_codecs(encoding):
    paths = ["/b/es-8.TXT", "/b/old/x.txt", "/b/bold/x.txt"]
    assert list(map(ReadOptions(encoding=encoding).codec_for, paths)) == ["iso8859-1", "utf-16", "cp1251"]


def test_delimiter_or_columns_imply_csv():
    assert ReadOptions(delimiter=";").format == ReadOptions(columns=["a"]).format == "csv"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "cvs"}, "did you mean 'csv'"),
        ({"encoding": "latin-99"}, "not a text encoding"),
        ({"encoding": "hex"}, "not a text encoding"),
        ({"encoding": "utf-8,latin-1"}, "one codec"),
        ({"encoding_errors": "skip"}, "replace"),
        ({"skip_lines": -1}, "skip_lines"),
        ({"delimiter": "::"}, "one character"),
        ({"delimiter": ";", "format": "jsonl"}, "csv and tsv"),
        ({"columns": "a,,b"}, "list of names"),
        ({"columns": ["a", "a"]}, "twice"),
        ({"split_size": 0}, "split_size"),
    ],
)
def test_mistakes_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        ReadOptions(**options)
