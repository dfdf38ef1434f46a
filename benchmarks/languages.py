"""Word count in JavaScript and as an mrjob class."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import mr_magics as mr

if TYPE_CHECKING:
    import pandas as pd

JAVASCRIPT = Path(__file__).with_name("wordcount.js")
MRJOB = Path(__file__).with_name("mr_wordcount.py")


def javascript_words(folder: str | os.PathLike[str]) -> pd.DataFrame:
    return mr.from_(folder).map_reduce(JAVASCRIPT, "word, count:long").run().df


def mrjob_words(file: str | os.PathLike[str], runner: Literal["ours", "local"]) -> dict[str, int]:
    """mrjob's local runner starts the script by itself, so it needs Python 3.11."""
    if runner == "ours":
        table = mr.from_(file).map_reduce(MRJOB).run().df
        return dict(zip(table["key"].tolist(), table["value"].tolist(), strict=True))
    command = [sys.executable, str(MRJOB), "--runner", "local", "--no-conf", "--quiet", os.fspath(file)]
    lines = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return {json.loads(word): int(count) for word, count in (line.split(b"\t") for line in lines)}
