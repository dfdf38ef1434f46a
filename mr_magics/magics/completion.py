"""Tab completion on the line of each magic."""

from __future__ import annotations

import re
from collections.abc import Iterable

from IPython.core.completer import CompletionContext, SimpleCompletion, SimpleMatcherResult, context_matcher

from mr_magics.core import settings
from mr_magics.magics.mapreduce.options import OPTIONS, spelled

_MAGIC = re.compile(r"\s*(?:\w+\s*=\s*)?%%?(mapreduce|hdfs|hadoop|mr) +(.*)")
_LAST_WORD = re.compile(r"""(?:(?:"[^"]*"|'[^']*'|[^\s"'])*\s)*(.*)""")


@context_matcher(priority=100, identifier="mr_magics")  # type: ignore[untyped-decorator]
def complete(context: CompletionContext) -> SimpleMatcherResult:
    magic = _MAGIC.fullmatch(context.text_until_cursor)
    last = magic and _LAST_WORD.fullmatch(magic[2])
    if not magic or not last or last[1].startswith("$"):
        return {"completions": []}
    typed, before = last[1], magic[2][: last.start(1)].split()
    found = _candidates(magic[1], magic[2], before, typed)
    return {
        "completions": [SimpleCompletion(text) for text in found],
        "matched_fragment": typed,
        "suppress": True,
    }


def _candidates(magic: str, line: str, before: list[str], typed: str) -> list[str]:
    from mr_magics.magics import console
    from mr_magics.magics.hadoop import command as hadoop
    from mr_magics.magics.hdfs.command import complete_hdfs
    from mr_magics.magics.mapreduce.request import CHOICES

    words: Iterable[str]
    if magic == "hdfs" or (magic == "hadoop" and before[:1] in (["fs"], ["dfs"])):
        return complete_hdfs(f"%{magic} {line}")
    if magic in ("mr", "hadoop") and not before:
        words = console.COMMANDS if magic == "mr" else sorted(hadoop.COMMANDS)
    elif magic == "mr":
        words = [f"{name}=" for name in settings.NAMES if before[0] == "config"]
    elif magic == "mapreduce" and typed.startswith("-"):
        words = map(spelled, OPTIONS)
    elif before and before[-1] in CHOICES:
        words = CHOICES[before[-1]]
    else:
        return complete_hdfs(f"ls {typed}")
    return [word for word in words if word.startswith(typed)]
