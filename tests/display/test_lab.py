"""One JupyterLab, one browser and one kernel, used as a person would."""

import random
import re
import shutil

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.display.lab import CHROMIUM_FLAGS, Notebook, jupyter_lab
from tests.magics.shell import WORD_COUNT

# One split, which crawls for as long as the file "hold" exists.
HELD = """
import os, time
hold = os.path.abspath("hold")

def mapper(key, line, context):
    if os.path.exists(hold):
        time.sleep(0.005)
    if key == 0:
        print("<b>first</b> line")
    context.count("Mine", "lines")
    yield line, 1

def reducer(word, counts):
    yield word, sum(counts)
"""


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not installed")
    home = tmp_path_factory.mktemp("lab")
    with jupyter_lab(home) as (address, token), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1100, "height": 900})
        page.set_default_timeout(45_000)
        expect.set_options(timeout=30_000)
        notebook = Notebook(page, address, token, home / "work")
        (notebook.folder / "words").write_text("fig\n<a href='x'>$a$</a>\n007\nfig\n" * 4000)
        notebook.open("live.ipynb")
        notebook.run("%load_ext mr_magics")
        errors = []
        page.on("pageerror", errors.append)
        yield notebook
        browser.close()
        assert not [error for error in errors if "anywidget" in str(error)]


@pytest.fixture
def hold(notebook):
    file = notebook.folder / "hold"
    file.touch()
    yield file
    file.unlink(missing_ok=True)
    notebook.wait()


def button(output, name):
    return output.get_by_role("button", name=name, exact=True).first


def test_a_bar_is_seen_part_way_and_then_the_chart(notebook, hold):
    output = notebook.start(
        '%%mapreduce words --schema "word, n" --order-by "n DESC" --take 3 --chart bar' + HELD
    )
    expect(output.get_by_role("progressbar").first).to_have_attribute(
        "aria-valuenow", re.compile(r"^[1-9]\d?$")
    )
    expect(output).to_contain_text(re.compile(r"0 of 1 task · .*B/s · .* left.* lines [1-9]"))
    expect(output).to_contain_text("<b>first</b> line")
    output.get_by_text("Counters", exact=True).click()
    counter = output.locator("tr", has_text="Map input records")
    expect(counter).not_to_have_text(counter.text_content())
    expect(counter).to_be_visible()
    hold.unlink()
    expect(output.locator(".xtick")).to_have_text(["fig", "007", "<a href='x'>$a$</a>"])
    expect(output).to_contain_text("succeeded")
    expect(output.locator(".mr-live")).to_have_count(0)


@pytest.mark.parametrize("option", ["", "--background"])
def test_cancel(notebook, hold, option):
    output = notebook.start(f"%%mapreduce words {option}" + HELD)
    button(output, "Cancel").click()
    expect(output).to_contain_text("● killed")
    notebook.wait()
    expect(output.locator("button")).to_have_count(0)
    expect(output.get_by_text("KeyboardInterrupt")).to_have_count(0 if option else 1)


def test_quick_jobs_leave_static_cards(notebook):
    output = notebook.run("import mr_magics as mr\nfor n in range(5):\n    mr.from_records([n]).run()")
    expect(output.get_by_text("● succeeded")).to_have_count(5)
    expect(output.locator(".mr-live")).to_have_count(0)


def test_the_tracker_opens_an_error_and_kills_a_job(notebook, hold):
    notebook.run("%%mapreduce words --name broken\ndef mapper(key, line):\n    yield int(line), 1")
    tracker = notebook.run("%mr jobs")
    card = notebook.run("%%mapreduce words --name slow --background" + HELD)
    button(tracker, "Kill").click()
    expect(tracker.locator("tr", has_text="slow")).to_contain_text("killed")
    expect(card).to_contain_text("● killed")
    button(tracker, "broken").click()
    expect(tracker.get_by_text("the mapper failed")).to_contain_text("yield int(line), 1")
    button(tracker, "← All jobs").click()
    expect(button(tracker, "slow")).to_be_visible()


def test_upload(notebook, tmp_path):
    content = random.Random(1).randbytes(12 * 2**20 + 5)
    folder = notebook.folder / "up"
    output = notebook.run("%hdfs put --to up")

    def choose(name, data):
        (tmp_path / name).write_bytes(data)
        output.locator("input").set_input_files(tmp_path / name)

    choose("big é.bin", content)
    expect(output).to_contain_text("12.6 MB uploaded")
    choose("big é.bin", b"")
    expect(output).to_contain_text("exists already")
    assert (folder / "big é.bin").read_bytes() == content
    button(output, "Replace").click()
    expect(output).to_contain_text("✓ 0 B uploaded")
    drop = """zone => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File(["fig"], "dropped.txt"));
        zone.dispatchEvent(new DragEvent("drop", {dataTransfer}));
    }"""
    output.locator(".mr-drop").evaluate(drop)
    expect(output).to_contain_text("✓ 3 B uploaded")
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == {
        "big é.bin": b"",
        "dropped.txt": b"fig",
    }


def test_browse_to_a_file(notebook):
    (folder := notebook.folder / "data" / "logs").mkdir(parents=True)
    for number in range(40):
        (folder / f"{number:02}.txt").write_text(f"<b>file {number}</b>")
    output = notebook.run("%hdfs browse data")
    for name in ("logs/", "Next", "17.txt"):
        button(output, name).click()
    expect(output).to_contain_text("<b>file 17</b>")
    button(output, "logs").click()
    expect(output).to_contain_text("16–30 of 40")
    output.get_by_placeholder("Filter").press_sequentially("39")
    expect(output.locator("td button")).to_have_text(["39.txt"])
    expect(output.get_by_placeholder("Filter")).to_have_value("39")


def test_the_cluster_restarts(notebook):
    output = notebook.run("%mr cluster")
    button(output, "Restart").click()
    expect(output.get_by_text("restarted on request")).to_have_count(2)
    expect(output.get_by_text("● live")).to_have_count(2)


def test_a_saved_notebook_reopens_without_a_kernel(notebook):
    """The copy has no signature, so it is also untrusted. This leaves the live notebook, so it is last."""
    notebook.run('%%mapreduce words --name kept --schema "word, n" --chart bar' + WORD_COUNT)
    notebook.command("docmanager:save")
    saved = nbformat.read(notebook.folder / "live.ipynb", 4)
    saved.cells = saved.cells[-1:]
    nbformat.write(saved, notebook.folder / "saved.ipynb")
    notebook.command(
        "docmanager:open", path="saved.ipynb", kernelPreference={"shouldStart": False, "canStart": False}
    )
    notebook.page.wait_for_function("jupyterapp.shell.currentWidget.title.label === 'saved.ipynb'")
    panel = notebook.page.evaluate("jupyterapp.shell.currentWidget.id")
    output = notebook.page.locator(f"[id='{panel}'] .jp-OutputArea")
    expect(output).to_have_count(1)
    assert notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.session") is None
    expect(output).to_contain_text("kept● succeeded")
    expect(output.locator(".gtitle")).to_have_text("n by word")
    output.get_by_text("Counters", exact=True).click()
    expect(output.locator("tr", has_text="Map input records")).to_contain_text("16,000")
    expect(output).not_to_contain_text("model not found")
