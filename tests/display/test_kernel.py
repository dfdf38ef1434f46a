"""What only a real kernel shows: outputs, interrupts, the debugger and headless runs."""

import os
import re
import time
from pathlib import Path

import IPython
import nbformat
import psutil
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbconvert import HTMLExporter

from tests.magics.hadoop_line import hadoop_jars_or_skip
from tests.magics.shell import WORD_COUNT

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
WIDGET = "application/vnd.jupyter.widget-view+json"


@pytest.fixture(autouse=True)
def _own_ipython_folder(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path_factory.mktemp("ipython")))


def outputs_of(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebooks_run(path, monkeypatch):
    monkeypatch.delenv("MR_MAGICS_REUSE")
    notebook = nbformat.read(path, 4)
    assert not [output for output in outputs_of(notebook) if WIDGET in output.get("data", {})]
    if "--lang java" in str(notebook):
        hadoop_jars_or_skip()
    NotebookClient(notebook).execute()
    assert "succeeded" in str(outputs_of(notebook))
    assert path.stem != "quickstart" or "of input was not read again" in str(outputs_of(notebook))


def test_a_headless_run_is_small_exports_well_and_stops_at_a_failure():
    Path("words").write_text("fig plum fig\n")
    kinds = ["bar", "barh", "line", "pie", "bar"] * 2
    jobs = [f'%%mapreduce words --schema "word, n" --chart {kind}{WORD_COUNT}' for kind in kinds]
    failing = "%%mapreduce words\ndef mapper(key, line):\n    yield int(line), 1"
    sources = ["%load_ext mr_magics", *jobs, failing, "open('reached', 'w')"]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources])
    with pytest.raises(CellExecutionError, match="JobFailed"):
        NotebookClient(notebook).execute()
    assert not Path("reached").exists()

    card, chart, table = notebook.cells[1].outputs
    assert set(card.data) == {"text/html", "text/plain"} and "succeeded" in card.data["text/html"]
    assert "application/vnd.plotly.v1+json" in chart.data and table.output_type == "execute_result"
    card, error = notebook.cells[-2].outputs
    assert WIDGET not in card.data and "failed" in card.data["text/html"] and "ValueError" not in str(card)
    cell = "\n  Cell In[12]" if IPython.version_info >= (8,) else '.py"'
    assert len(error.traceback) <= 10 and f"{cell}, line 3, in mapper\n" in "\n".join(error.traceback)
    assert len(nbformat.writes(notebook)) < 1_000_000
    assert HTMLExporter(template_name="basic").from_notebook_node(notebook)[0].count("n by word") == 10


def test_an_interrupt_a_card_without_a_browser_and_the_debugger(tmp_path):
    Path("words").write_text("fig plum fig\n")
    manager, client = start_new_kernel(env=os.environ | {"MR_MAGICS_SCRATCH": str(tmp_path / "scratch")})

    def run(cell, on_message=lambda content: None, **options):
        messages = []

        def hear(message):
            messages.append(message["content"])
            on_message(message["content"])

        reply = client.execute_interactive(cell, output_hook=hear, timeout=120, **options)
        return reply["content"], messages

    def interrupt_once_it_spins(content):
        if not spinning and Path("pid").exists() and (text := Path("pid").read_text()):
            spinning.append(psutil.Process(int(text)))
            manager.interrupt_kernel()

    def go_after_three_cards(content):
        if "was running at" in (html := content.get("data", {}).get("text/html", "")):
            assert WIDGET not in content["data"]
            cards.add(html)
        if len(cards) == 3:
            Path("go").touch()

    def go_once_it_is_tracked(content):
        if re.search(r"job_\w+ +tracked +running", content.get("data", {}).get("text/plain", "")):
            Path("go").touch()

    try:
        spinning, cards = [], set()
        run("%load_ext mr_magics")
        endless = "import os, pathlib\ndef mapper(key, line):\n"
        endless += (
            f"    pathlib.Path({str(tmp_path / 'pid')!r}).write_text(str(os.getpid()))\n    while True: pass"
        )
        reply, messages = run(f"%%mapreduce words -o out\n{endless}", interrupt_once_it_spins)
        assert reply["ename"] == "KeyboardInterrupt" and len(reply["traceback"]) == 1
        card = [message["data"] for message in messages if "transient" in message][-1]
        assert WIDGET not in card and "killed" in card["text/html"]
        assert _comes_to_rest(spinning[0])
        assert sorted(os.listdir()) == ["pid", "scratch", "words"]
        assert [path for path in Path("scratch").glob("*/*") if path.is_dir()] == []

        # No browser answers here, so display updates move the card. The job waits until they have.
        held = f"while not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.01)"
        run(f"%%mapreduce words\nimport os, time\ndef mapper(key, line):\n    {held}", go_after_three_cards)

        # However long a cell blocks, the tracker does not take the browser's silence for absence.
        Path("go").unlink()
        run("from mr_magics.display import live\nlive._UNSEEN_SECONDS, live._WIDGET_SECONDS = 0.5, 0")
        run("%mr jobs")
        run(f"%%mapreduce words --name tracked\ndef mapper(key, line):\n    {held}", go_once_it_is_tracked)

        _, messages = run("%%mapreduce words" + WORD_COUNT)
        (table,) = (message for message in messages if "execution_count" in message and "data" in message)
        assert re.search(r"fig +2\n1 +plum +1", table["data"]["text/plain"])

        run("%%mapreduce words\ndef mapper(key, line):\n    yield int(line), 1")
        answers = iter(["p line.upper()", "q"])
        _, messages = run("%mr debug", allow_stdin=True, stdin_hook=lambda _: client.input(next(answers)))
        assert "'FIG PLUM FIG'" in "".join(message.get("text", "") for message in messages)
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


def _comes_to_rest(process):
    deadline = time.monotonic() + 20
    try:
        while process.cpu_percent(0.3) > 10 and time.monotonic() < deadline:
            pass
    except psutil.NoSuchProcess:
        return True
    return time.monotonic() < deadline
