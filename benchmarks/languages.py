"""Word count in JavaScript and as an mrjob class, beside their peers: `python -m benchmarks.languages`."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import mr_magics as mr
from benchmarks import workloads
from benchmarks.engines import digest
from benchmarks.measure import Targets, best_of, in_new_process, print_table, same

if TYPE_CHECKING:
    import pandas as pd

JAVASCRIPT = Path(__file__).parent / "scripts" / "wordcount.js"
MRJOB = Path(__file__).parent / "scripts" / "mr_wordcount.py"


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


def main() -> None:
    targets, folder = Targets(), workloads.input_for("words")
    file = workloads.text_files(folder)[0]
    spark, spark_answer = in_new_process("benchmarks.engines", "spark", "words")["words"]
    local, local_answer = best_of(1, lambda: mrjob_words(file, "local"))
    mr.from_records(range(8), split_size=1).run()
    javascript, table = best_of(2, lambda: javascript_words(folder))
    mrjob, answer = best_of(2, lambda: mrjob_words(file, "ours"))
    same("JavaScript", digest(table.values.tolist()), spark_answer)
    same("mrjob", answer, local_answer)
    print_table(["Seconds", "Here", "Peer"], [["JavaScript", javascript, spark], ["mrjob", mrjob, local]])
    targets.at_least("JavaScript, times PySpark's Python", spark / javascript, 1)
    targets.at_least("mrjob class, times mrjob's local runner", local / mrjob, 5)
    targets.finish()


if __name__ == "__main__":
    main()
