"""One server and one browser, used as a person would: a kernel in JupyterLab, and then one in Notebook 7."""

import random
import re
from contextlib import contextmanager

import nbformat
import pytest
from playwright.sync_api import expect

from tests.display.lab import Notebook, chromium, jupyter_server
from tests.magics.shell import WORD_COUNT

# One split, which crawls for as long as the file "hold" exists.
HELD = """
import os, time
hold = os.path.abspath("hold")

def mapper(key, line, context):
    if os.path.exists(hold):
        time.sleep(0.01)
    if key == 0:
        print("<b>first</b> line")
    context.count("Mine", "lines")
    yield line, 1

def reducer(word, counts):
    yield word, sum(counts)
"""


# Until the file "busy" goes.
BUSY = "import os, time\nprint('blocked')\nwhile os.path.exists('busy'): time.sleep(0.02)"
WIDGET = "application/vnd.jupyter.widget-view+json"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    home = tmp_path_factory.mktemp("lab")
    with chromium() as browser, jupyter_server(home) as server:
        (home / "work" / "words").write_text("fig\n<a href='x'>$a$</a>\n007\nfig\n" * 4000)
        yield browser, server, home / "work"


@pytest.fixture(scope="module", params=["lab", "notebook"])
def opened(site, request):
    notebook = Notebook(*site, request.param)
    notebook.run("%load_ext mr_magics\nimport mr_magics as mr")
    yield notebook
    notebook.close()
    assert not [error for error in notebook.errors if "blob:" in error]  # of our script


@pytest.fixture
def notebook(opened):
    opened.clear()
    return opened


in_lab_only = pytest.mark.parametrize("opened", ["lab"], indirect=True, scope="module")


@pytest.fixture
def hold(notebook):
    file = notebook.folder / "hold"
    file.touch()
    yield file
    file.unlink(missing_ok=True)


@contextmanager
def busy(notebook):
    """Another cell runs. Neither the page nor the server may hear otherwise."""
    (file := notebook.folder / "busy").touch()
    try:
        notebook.record_states()
        expect(notebook.start(BUSY)).to_contain_text("blocked")
        yield
        assert notebook.states() == ["busy"] and notebook.state_on_server() == "busy"
    finally:
        file.unlink()
        notebook.wait()


KILL_IS_INSIDE = """output => {
    const kill = [...output.querySelectorAll("button")].find(button => button.textContent.trim() === "Kill");
    return kill.getBoundingClientRect().right <= kill.closest(".mr-magics").getBoundingClientRect().right;
}"""


def button(output, name):
    return output.get_by_role("button", name=name, exact=True).first


def moving(output):
    expect(output).to_contain_text(re.compile("● running.* lines [1-9]"))
    expect(button(output, "Cancel")).to_be_visible()


def choose(output, files):
    given = [{"name": name, "mimeType": "text/plain", "buffer": data} for name, data in files.items()]
    output.locator("input").first.set_input_files(given)


def choose_large(output, name, megabytes):
    """Made in the page, where each of its bytes is its place modulo 251."""
    drop = """(zone, [name, size]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(size).map((_, place) => place % 251)], name));
        zone.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }"""
    output.locator(".mr-drop").evaluate(drop, [name, size := megabytes * 2**20 + 5])
    return (bytes(range(251)) * (size // 251 + 1))[:size]


def after_the_second_chunk(notebook, script):
    """Runs JavaScript in the midst of an upload, however fast that is."""
    notebook.kernel(
        "kernel.anyMessage.connect(window.once = (_, {msg}) => { if (msg.content.argument?.offset) {"
        f" kernel.anyMessage.disconnect(once); {script} }} }})"
    )


def test_a_card_moves_and_keeps_its_open_sections_to_the_end(notebook, hold):
    notebook.record_states()
    output = notebook.start(
        '%%mapreduce words --schema "word, n" --order-by "n DESC" --take 3 --chart bar' + HELD
    )
    part_way = re.compile(r"^[1-9]\d?$")
    expect(output.get_by_role("progressbar").first).to_have_attribute("aria-valuenow", part_way)
    expect(output).to_contain_text(re.compile(r"0 of 1 task · .*B/s · .* left.* lines [1-9]"))
    expect(output).to_contain_text("<b>first</b> line")
    output.get_by_text("Counters", exact=True).click()
    counter = output.locator("tr", has_text="Map input records")
    expect(counter).not_to_have_text(counter.text_content())
    assert notebook.states() == ["busy"]  # though our first widget was made meanwhile
    hold.unlink()
    expect(output.locator(".xtick")).to_have_text(["fig", "007", "<a href='x'>$a$</a>"])
    expect(output).to_contain_text("● succeeded")
    expect(counter).to_be_visible()
    expect(output.locator(".mr-live")).to_have_count(0)


def test_cancel_reaches_a_busy_kernel_and_spares_the_old_output(notebook, hold):
    (part := notebook.folder / "out" / "part-00000").parent.mkdir(exist_ok=True)
    part.write_text("old")
    card = notebook.run("%%mapreduce words --background -o out --overwrite" + HELD)
    with busy(notebook):
        moving(card)
        button(card, "Cancel").click()
        expect(card).to_contain_text("● killed")
    expect(card).not_to_contain_text("running")
    expect(card.locator("button")).to_have_count(0)
    assert part.read_text() == "old"


def test_the_tracker_opens_and_kills_the_job_that_blocks_the_kernel(notebook, hold):
    tracker = notebook.run("%mr jobs")
    cell = notebook.start(f"%%mapreduce words --name {'slow-' * 11}" + HELD)
    button(tracker, "slow-" * 11).click()
    expect(tracker).to_contain_text("def reducer")
    button(tracker, "← All jobs").click()
    expect(button(tracker, "Kill")).to_be_visible()
    assert tracker.evaluate(KILL_IS_INSIDE)  # in one step, as the view may be drawn again at any time
    button(tracker, "Kill").click()
    expect(cell).to_contain_text(re.compile("● killed.*KeyboardInterrupt"))
    expect(tracker.locator("tr", has_text="slow-").first).to_contain_text("killed")
    saved = notebook.save().cells[-2].outputs[0].data
    assert "slow-" in saved["text/html"] and "<button" not in saved["text/html"] and WIDGET not in saved


def test_a_card_survives_a_cut_connection(notebook, hold):
    card = notebook.run("%%mapreduce words --background -o mended --overwrite" + HELD)
    moving(card)
    with notebook.cut_off():
        expect(card).to_contain_text("no connection")
        hold.unlink()
        while not (notebook.folder / "mended" / "_SUCCESS").exists():
            notebook.page.wait_for_timeout(50)
    expect(card).to_contain_text("● succeeded")
    expect(card).not_to_contain_text("no connection")
    notebook.run("%hdfs rm -r -skipTrash mended")


def test_cards_survive_a_reload_while_a_cell_blocks(notebook, hold):
    saved = notebook.run("%%mapreduce words --background" + HELD)
    unsaved = notebook.output(index := notebook.add("%%mapreduce words" + HELD))
    moving(saved)
    (stored,) = notebook.save().cells[-2].outputs
    assert WIDGET not in stored.data and "was running at" in stored.data["text/html"]
    moving(notebook.start(index))
    notebook.load()
    for card in (saved, unsaved):
        moving(card)
    assert notebook.state_on_server() == "busy"
    button(saved, "Cancel").click()
    expect(saved).to_contain_text("● killed")
    hold.unlink()
    expect(unsaved).to_contain_text("● succeeded")
    texts = [output.data["text/plain"] for cell in notebook.save().cells[-2:] for output in cell.outputs]
    assert [text.split()[1] for text in texts] == ["killed", "succeeded"]


def test_browsing_and_uploading_go_on_while_a_cell_runs(notebook):
    (folder := notebook.folder / notebook.name[:3] / "logs").mkdir(parents=True)
    for number in range(40):
        (folder / f"{number:02}.txt").write_text(f"<b>file {number}</b>")
    browser = notebook.run(f"%hdfs browse {folder.parent.name}")
    upload = notebook.run(f"%hdfs put --to {folder.parent.name}/logs")
    with busy(notebook):
        for name in ("logs/", "Next", "17.txt"):
            button(browser, name).click()
        expect(browser).to_contain_text("<b>file 17</b>")
        button(browser, "logs").click()
        expect(browser).to_contain_text("16–30 of 40")
        browser.get_by_placeholder("Filter").press_sequentially("39")
        expect(browser.locator("td button")).to_have_text(["39.txt"])
        choose(upload, {"39 é.bin": (content := random.Random(1).randbytes(2**20 + 5)), "empty": b""})
        expect(upload).to_contain_text("Uploaded 2 of 2 files")
        button(browser, "Refresh").click()
        expect(browser.locator("td button")).to_have_text(["39 é.bin", "39.txt"])
        expect(browser.get_by_placeholder("Filter")).to_have_value("39")
    assert (folder / "39 é.bin").read_bytes() == content and (folder / "empty").read_bytes() == b""


def test_an_upload_resumes_after_a_cut(notebook):
    upload = notebook.run("%hdfs put -f --to cut")
    after_the_second_chunk(notebook, "kernel._ws.onmessage = null; kernel._ws.close(4000)")
    content = choose_large(upload, "large", 12)
    expect(upload).to_contain_text("✓ 12.6 MB uploaded")
    assert {file.name: file.read_bytes() for file in (notebook.folder / "cut").iterdir()} == {
        "large": content
    }


@in_lab_only
def test_an_upload_asks_first_and_takes_a_folder_by_keyboard(notebook, tmp_path):
    (folder := notebook.folder / "many").mkdir()
    (folder / "095").write_text("old")
    upload, files = notebook.run("%hdfs put --to many"), {f"{n:03}": b"new" for n in range(130)}
    choose(upload, files)
    expect(upload.locator(".mr-files .mr-file").first).to_contain_text("095exists already")
    expect(upload).to_contain_text("Uploaded 129 of 130 files")
    button(upload, "Skip all").click()
    expect(upload).to_contain_text("1 skipped")
    assert (folder / "095").read_text() == "old"
    choose(upload, files)
    expect(upload).to_contain_text("130 files exist already")
    button(upload, "Replace all").click()
    expect(upload).to_contain_text("Uploaded 130 of 130 files")
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == files

    (inner := tmp_path / "top" / "inner").mkdir(parents=True)
    (inner / "a").write_text("fig")
    with notebook.page.expect_file_chooser() as chooser:
        button(upload, "Choose a folder").press("Enter")
    chooser.value.set_files(inner.parent)
    expect(upload).to_contain_text("Uploaded 1 of 1 file")
    assert (folder / "top" / "inner" / "a").read_text() == "fig"


@in_lab_only
def test_a_job_keeps_its_card_when_its_cell_runs_again_and_a_third_is_queued(notebook, hold):
    index = notebook.add("%%mapreduce words --background" + HELD)
    for count in (1, 2, 3):
        expect(notebook.run(index).get_by_role("button", name="Cancel")).to_have_count(count)
    cards = notebook.output(index)
    expect(cards.get_by_text("An earlier run of this cell")).to_have_count(2)
    expect(cards.get_by_text("● running")).to_have_count(2)
    expect(cards.locator(".mr-magics").last).to_contain_text(
        re.compile("● queued.*waiting for a free worker")
    )
    hold.unlink()
    expect(cards.get_by_text("● succeeded")).to_have_count(3)


@in_lab_only
def test_a_card_survives_closing_its_notebook(notebook, hold):
    card = notebook.run("%%mapreduce words --background" + HELD)
    moving(card)
    notebook.save()
    notebook.page.evaluate("jupyterapp.shell.currentWidget.dispose()")
    notebook.command("docmanager:open", path=notebook.name)
    moving(card)
    hold.unlink()
    expect(card).to_contain_text("● succeeded")


@in_lab_only
def test_cancel_on_a_users_cluster(notebook, hold):
    notebook.run(
        "from distributed import Client\n"
        "client = Client(n_workers=1, threads_per_worker=1, host='127.0.0.1', dashboard_address=None)\n"
        "mr.configure(scheduler=client)"
    )
    try:
        card = notebook.start("%%mapreduce words -o theirs" + HELD)
        moving(card)
        expect(card).to_contain_text("Dask cluster at")
        button(card, "Cancel").click()
        expect(card).to_contain_text(re.compile("● killed.*KeyboardInterrupt"))
        assert not (notebook.folder / "theirs").exists()
    finally:
        hold.unlink()
        notebook.run("mr.configure(scheduler=None)\nclient.shutdown()")


@in_lab_only
def test_in_another_front_end_a_button_says_what_holds_it_up(notebook, hold):
    """As in one that has widgets, but gives a script no way to the kernel."""
    notebook.run("from mr_magics.display import live\nlive._WIDGET_SECONDS = 600")
    notebook.kernel("""(() => {
        AbortSignal.timeout = () => new AbortController().signal; // anywidget gives a slow page 2 s
        const real = Object.getPrototypeOf(kernel);
        window.held = [];
        kernel.sendControlMessage = null;
        kernel.requestExecute = (content, dispose) => real.requestExecute.call(kernel, content, dispose, {});
        kernel.sendShellMessage = (...given) => window.isBlocked && given[0].content.comm_id
            ? (held.push(given), {msg: given[0]}) : real.sendShellMessage.apply(kernel, given);
    })()""")
    try:
        card = notebook.run("%%mapreduce words --background" + HELD)
        moving(card)
        notebook.kernel("window.isBlocked = true")
        button(card, "Cancel").click()
        expect(card).to_contain_text("To end that cell now, press Stop")
        expect(card).to_contain_text("● running")
        notebook.kernel(
            "window.isBlocked = false, held.forEach((given) => kernel.sendShellMessage(...given))"
        )
        expect(card).to_contain_text("● killed")
        assert WIDGET not in notebook.save().cells[-1].outputs[0].data
    finally:
        notebook.kernel(
            "['sendControlMessage', 'requestExecute', 'sendShellMessage'].map((name) => delete kernel[name])"
        )


@in_lab_only
def test_the_bars_grow_and_then_settle_and_a_stopped_job_keeps_its_last(notebook):
    def fig():
        return output.locator(".js-plotly-plot").evaluate("plot => plot.data[0].y[0]")

    line = '%%mapreduce words --schema "word, n" --order-by "n DESC" --take 2'
    (hold := notebook.folder / "hold").touch()
    output = notebook.start(f"{line} --chart bar{HELD}")
    expect(
        mark := output.locator("svg").get_by_text(re.compile(r"so far: \d+% of the input"))
    ).to_be_visible()
    early, first = mark.text_content(), fig()
    expect(mark).not_to_have_text(early)
    assert 0 < first < fig() < 8000
    hold.unlink()
    notebook.wait()
    expect(mark).to_have_count(0)
    assert fig() == 8000 and "so far" not in str(notebook.save().cells[-1].outputs)

    hold.touch()
    output = notebook.start(line + HELD)
    expect(output.get_by_text("so far: ")).to_be_visible()
    button(output, "Cancel").click()
    notebook.wait()
    hold.unlink()
    expect(output.get_by_text("so far: ")).to_be_visible()
    expect(output.locator("table.dataframe")).to_contain_text("fig")


@in_lab_only
def test_quick_jobs_and_a_saved_notebook_that_reopens_without_a_kernel(notebook):
    """The copy has no signature, so it is also untrusted."""
    quick = notebook.run("for n in range(5):\n    mr.from_records([n]).run()")
    expect(quick.get_by_text("● succeeded")).to_have_count(5)
    notebook.run('%%mapreduce words --name kept --schema "word, n" --chart bar' + WORD_COUNT)
    views = notebook.run("%mr jobs\n%mr cluster\n%hdfs browse\n%hdfs put\n%hdfs ls words")
    workers = views.locator("tr", has_text="● live")
    expect(workers).to_have_count(2)
    before = [row.partition("●")[0] + "●" for row in workers.all_text_contents()]
    button(views, "Restart").click()
    expect(workers.filter(has_not_text=re.compile("|".join(before)))).to_have_count(2)
    expect(views.get_by_text("● lost")).to_have_count(0)
    cells = notebook.save().cells[-2:]
    cells[0].outputs[1].data.pop("image/png", None)  # Plotly may have stored a picture, to show first
    nbformat.write(nbformat.v4.new_notebook(cells=cells), notebook.folder / "saved.ipynb")
    no_kernel = {"shouldStart": False, "canStart": False}
    notebook.command("docmanager:open", path="saved.ipynb", kernelPreference=no_kernel)
    try:
        notebook.page.wait_for_function("jupyterapp.shell.currentWidget.title.label === 'saved.ipynb'")
        panel = notebook.page.evaluate("jupyterapp.shell.currentWidget.id")
        card, views = (notebook.page.locator(f"[id='{panel}'] .jp-OutputArea").nth(n) for n in (0, 1))
        expect(card).to_contain_text("kept● succeeded")
        expect(card.locator(".gtitle")).to_have_text("n by word")
        card.get_by_text("Counters", exact=True).click()
        expect(card.locator("tr", has_text="Map input records")).to_contain_text("16,000")
        expect(views).to_contain_text(re.compile("Jobs.*kept.*Cluster.*words.*Upload.*1 path", re.DOTALL))
        expect(views).not_to_contain_text("model not found")
    finally:
        notebook.page.evaluate("jupyterapp.shell.currentWidget.dispose()")
        notebook.command("docmanager:open", path=notebook.name)


def test_a_restart_ends_the_card_and_the_upload_can_be_retried(notebook, hold):
    card = notebook.run("%%mapreduce words --background" + HELD)
    moving(card)
    upload = notebook.run(index := notebook.add("%load_ext mr_magics\n%hdfs put -f --to again"))
    after_the_second_chunk(notebook, "window.restarted = kernel.restart()")
    content = choose_large(upload, "large", 3)
    expect(card).to_contain_text("● stopped with its kernel")
    expect(upload).to_contain_text("broken off, with 1 file left")
    notebook.kernel("window.restarted")
    assert "stopped with its kernel" in notebook.save().cells[-2].outputs[0].data["text/html"]
    button(notebook.run(index), "Retry").click()
    expect(upload).to_contain_text("Uploaded 1 of 1 file")
    assert (notebook.folder / "again" / "large").read_bytes() == content
