"""Runs the quickstart in a kernel of Colab's versions, with no front end to show widgets."""

import sys
from importlib.metadata import version
from pathlib import Path

import nbformat
from nbclient import NotebookClient

PROJECT = Path(__file__).resolve().parents[1]
SLOW_JOB = """import time
def slow(key, n):
    time.sleep(0.25)
    yield n, 1
mr.from_records(range(16), split_size=1).map_reduce(mapper=slow).run();"""
COMPLETION = """from IPython.core.completer import provisionalcompleter
with provisionalcompleter():
    assert "topics/" in [found.text for found in get_ipython().Completer.completions("%hdfs ls top", 12)]"""

FAILING_JOB = """try:
    mr.from_records(["fig"]).map_reduce(mapper=lambda key, word: [(int(word), 1)]).run()
except mr.JobFailed as error:
    told = str(error)
assert "line 2, in <lambda>" in told and "ValueError" in told and mr.last_job().state == "failed", told"""


class Client(NotebookClient):
    def process_message(self, message, cell, index):
        if message["msg_type"] == "update_display_data" and cell.source == SLOW_JOB:
            cards.add(message["content"]["data"].get("text/html"))
        return super().process_message(message, cell, index)


for pin in (PROJECT / ".ci/colab.txt").read_text().splitlines()[1:]:
    name, wanted = pin.split("==")
    if version(name) != wanted:
        sys.exit(f"installing has moved Colab's {name} from {wanted} to {version(name)}")

cards = set()
notebook = nbformat.read(PROJECT / "notebooks/quickstart.ipynb", 4)
notebook.cells += map(nbformat.v4.new_code_cell, (SLOW_JOB, COMPLETION, FAILING_JOB))
Client(notebook, timeout=180, kernel_name="python3").execute()
if len(cards - {None}) < 2:
    sys.exit("without widgets, the card did not move")
print("The quickstart runs on Colab's versions")
