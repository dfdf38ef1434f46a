"""The options of `%%mapreduce`. A value may be any object of the notebook, which rules out `argparse`."""

from __future__ import annotations

import difflib
import re
from collections import deque
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

from mr_magics.core.errors import UsageError
from mr_magics.magics.line import Word

_OPTION = re.compile(r"(--[^\W\d][\w-]*|-[^\W\d])(=?)")


@dataclass(frozen=True)
class Option:
    """Without a `value` it is a flag. With `accepts`, the next word is its value only if that says so."""

    value: str
    summary: str
    short: str = ""
    repeats: bool = False
    accepts: Callable[[Any], bool] | None = None


def _is_count(value: object) -> bool:
    return isinstance(value, int | str) and str(value).isdigit()


READING = {
    "format": Option("NAME", "text (default), csv, tsv, jsonl, json, xml, wholefile or binary"),
    "encoding": Option("CODEC", 'utf-8 by default; for some files: "*-8.txt=latin-1"', repeats=True),
    "encoding_errors": Option("HOW", "such as replace, for bytes that do not decode"),
    "skip_lines": Option("N", "drop lines at the start of each file"),
    "delimiter": Option("CHAR", "of CSV fields"),
    "columns": Option("NAMES", 'name the fields of a CSV file with no header: "id,price"'),
    "escape": Option("CHAR", "backslash, for CSV that escapes quotes with one"),
    "tag": Option("NAME", "of the XML elements that are records"),
    "record_start": Option("REGEX", "a record begins at each line that starts so"),
    "record_delimiter": Option("TEXT", 'ends a record, in place of a line end: "\\n\\n"'),
    "split_size": Option("SIZE", "bytes for each map task, such as 64MB"),
}
RECORDS = {
    "sample": Option("FRACTION", "keep this share of the input's records, such as 0.01"),
    "seed": Option("N", "for another sample"),
    "distinct": Option("", "keep the first record with each value"),
    "join": Option("INPUT", "give the mapper key, (left, right), with this input on the right"),
    "on": Option("FIELDS", "to join on: shop,day; or shop=id where the names differ"),
    "how": Option("KIND", "of join: inner (default), left, right or outer"),
    "rows": Option("", "make each dict value a row; with --join, merge both sides"),
}
STEP = {
    "schema": Option("FIELDS", 'name and type the result\'s columns: "word, count:long"'),
    "reducers": Option("N", "reduce tasks, and so output parts"),
    "sort_values": Option("[$KEY]", "give the reducer its values in order", accepts=callable),
    "batch_size": Option("N", "records for each call of batch_mapper (1000)"),
    "state": Option("split", "start each split from a fresh copy of what the functions change"),
    "skip_bad_records": Option("N", "let N records fail; they are kept in job.bad_records"),
    "files": Option("A,B", "put files in each task's working folder", repeats=True),
    "conf": Option("NAME=VALUE", "a setting for context.conf", "-D", repeats=True),
    "args": Option('"ARGS"', "the command-line arguments of an MRJob class"),
    "lang": Option("NAME", "the cell's language: python (default), js or java"),
    "script": Option("FILE", "for %mapreduce: a .py or .js file with the job"),
}
RESULT = {
    "order_by": Option("TERMS", 'sort the result: "count DESC, word"'),
    "take": Option("N", "keep the first N rows"),
    "into": Option("NAME", "bind the cell's value to a variable"),
    "chart": Option("KIND", "draw the result: bar, barh, line, pie, hist or scatter"),
    "x": Option("COLUMN", "the chart's labels (the first column)"),
    "y": Option("COLUMNS", "the chart's numbers (the last numeric column)"),
    "color": Option("COLUMN", "one series for each value of this column"),
    "title": Option("TEXT", "the chart's title"),
    "output": Option("DIR", "write the result to a new folder; the value is the Job", "-o"),
    "output_format": Option("NAME", "text, csv, jsonl or parquet; by default as DIR ends, or text"),
    "compression": Option("NAME", "of the output, such as gzip"),
    "partition_by": Option("COLUMNS", "write folders such as year=2024/month=1"),
    "overwrite": Option("", "replace an earlier output folder"),
    "append": Option("", "add to an earlier output folder with the same columns"),
}
RUNNING = {
    "name": Option("TEXT", "what the card and the history call the job"),
    "background": Option("", "return the Job at once"),
    "reuse": Option("", "take earlier jobs' work even if a function is not proved pure"),
    "no_reuse": Option("", "do all the work afresh, and keep none"),
    "trace": Option("[N]", "run a few records in the kernel, and show each stage", accepts=_is_count),
    "explain": Option("", "show the steps and what compiles; run no job"),
    "help": Option("", "show this text", "-h"),
}
_GROUPS = {"Input": READING, "Before the mapper": RECORDS, "Job": STEP, "Result": RESULT, "Running": RUNNING}
OPTIONS = READING | RECORDS | STEP | RESULT | RUNNING
_CALLED_ELSEWHERE = {
    **dict.fromkeys(("top", "limit", "head"), "take"),
    **dict.fromkeys(("sort", "sort_by"), "order_by"),
    **dict.fromkeys(("sep", "separator"), "delimiter"),
    **dict.fromkeys(("unique", "dedup", "drop_duplicates"), "distinct"),
    "plot": "chart",
}


def spelled(name: str) -> str:
    return "--" + name.replace("_", "-")


def parse(words: list[Word]) -> tuple[list[Any], dict[str, Any]]:
    """The inputs, and the options that were given. A flag is `True`; one that repeats is a list."""
    inputs: list[Any] = []
    given: dict[str, Any] = {}
    waiting = deque(words)
    while waiting:
        word = waiting.popleft()
        if word.typed == "--":
            return inputs + [rest.value for rest in waiting], given
        if not (found := _OPTION.match(word.typed)):
            inputs.append(word.value)
            continue
        name = _name_of(found[1], word)
        attached = word.after(found.end()) if found[2] or word.typed[found.end() :] else None
        value = _value_of(name, attached, waiting)
        _refuse_unquoted(name, value, waiting)
        if OPTIONS[name].repeats:
            given.setdefault(name, []).append(value)
        elif name in given:
            raise UsageError(f"{spelled(name)} is given twice")
        else:
            given[name] = value
    return inputs, given


def _name_of(flag: str, word: Word) -> str:
    is_short = not flag.startswith("--")
    whole = word.typed.partition("=")[0].lstrip("-").replace("-", "_")
    # `-output x` is Hadoop's habit, and must not be read as `-o utput`.
    if not (is_short and flag != "-D" and whole[1:]):
        for name, option in OPTIONS.items():
            if flag == option.short or (not is_short and name == whole):
                return name
    meant = _CALLED_ELSEWHERE.get(whole) or next(iter(difflib.get_close_matches(whole, OPTIONS)), None)
    advice = f"did you mean {spelled(meant)}?" if meant else "%%mapreduce? lists them"
    raise UsageError(f"unknown option {word.typed.partition('=')[0]}; {advice}")


def _value_of(name: str, attached: Word | None, waiting: deque[Word]) -> Any:
    option = OPTIONS[name]
    if not option.value:
        if attached:
            raise UsageError(f"{spelled(name)} takes no value")
        return True
    if attached:
        return attached.value
    if option.accepts:
        return waiting.popleft().value if waiting and option.accepts(waiting[0].value) else True
    if not waiting or (name != "args" and waiting[0].typed.startswith("--")):
        raise UsageError(f"{spelled(name)} needs a value: {spelled(name)} {option.value}")
    return waiting.popleft().value


def _refuse_unquoted(name: str, value: Any, waiting: deque[Word]) -> None:
    """The rest of a list, or its direction, would be taken for an input."""
    if (
        name in ("schema", "order_by", "columns", "y", "on", "partition_by")
        and isinstance(value, str)
        and waiting
    ):
        following = waiting[0].typed
        if value.endswith(",") or following.rstrip(",").lower() in ("asc", "desc"):
            raise UsageError(f'put the value of {spelled(name)} in quotes: "{value} {following}"')


def reference(without: Container[str] = ()) -> str:
    lines = []
    for title, group in _GROUPS.items():
        lines += ["", f"{title}:"]
        for name, option in group.items():
            usage = f"{option.short + ', ' if option.short else ''}{spelled(name)} {option.value}"
            lines += [] if name in without else [f"  {usage:<25}{option.summary}"]
    return "\n".join(lines)
