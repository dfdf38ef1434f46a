"""A real server on loopback, and a notebook of it in headless Chromium: in JupyterLab or in Notebook 7."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.homes import new_home

CHROMIUM_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
    "docmanager-extension/plugin": {"autosave": False},
}
_ADD_CELL = """async (source) => {
    const panel = jupyterapp.shell.currentWidget;
    await panel.sessionContext.ready;
    const index = panel.model.cells.length;
    panel.model.sharedModel.insertCell(index, {cell_type: "code", source});
    return index;
}"""
_RUN_CELL = """(index) => {
    jupyterapp.shell.currentWidget.content.activeCellIndex = index;
    window.running = jupyterapp.commands.execute("notebook:run-cell");
}"""
_KERNEL = "jupyterapp.shell.currentWidget.sessionContext.session.kernel"


@contextmanager
def jupyter_server(home):
    """Gives the server's address and token. Notebooks go in `home / "work"`."""
    (home / "work").mkdir()
    for plugin, values in _SETTINGS.items():
        file = home / "settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    folders = "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"
    environment = os.environ | {name: str(home / name.lower()) for name in folders}
    environment |= {
        "MR_MAGICS_HOME": str(new_home(home / "mr_magics_home")),
        "JUPYTERLAB_SETTINGS_DIR": str(home / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(home / "workspaces"),
        "JUPYTER_TOKEN": secrets.token_hex(16),
    }
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        *("--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
        "--JupyterNotebookApp.expose_app_in_browser=True",
    ]
    with (home / "server.log").open("w") as log:
        command = [sys.executable, "-m", "jupyterlab", *options]
        server = subprocess.Popen(command, cwd=home / "work", env=environment, stdout=log, stderr=log)
    try:
        while not (found := list((home / "jupyter_runtime_dir").glob("jpserver-*-open.html"))):
            assert server.poll() is None, (home / "server.log").read_text()
            time.sleep(0.1)
        about = json.loads(found[0].with_name(found[0].name.replace("-open.html", ".json")).read_text())
        yield about["url"], about["token"]
    finally:
        server.terminate()
        server.wait()


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=45_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


class Notebook:
    def __init__(self, browser, server, folder, app):
        """The `app` is "lab" or "notebook"."""
        self.page, self.folder, self.errors = (
            browser.new_page(viewport={"width": 1024, "height": 900}),
            folder,
            [],
        )
        self.page.set_default_timeout(60_000)
        self.page.on("dialog", lambda dialog: dialog.accept())  # "leave with unsaved changes?"
        self.page.on("pageerror", lambda error: self.errors.append(error.stack or ""))
        self.name, (self._address, self._token) = f"{app}.ipynb", server
        self._url = self._address + {"lab": "lab/tree", "notebook": "notebooks"}[app]
        kernel = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(nbformat.v4.new_notebook(metadata={"kernelspec": kernel}), folder / self.name)
        self.load()

    def load(self):
        self.page.goto(f"{self._url}/{self.name}?token={self._token}&reset")
        self.page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def close(self):
        self.kernel("kernel.shutdown()")
        self.page.close()

    def add(self, source):
        return self.page.evaluate(_ADD_CELL, source)

    def output(self, index):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index).locator(".jp-OutputArea")

    def start(self, cell):
        """Runs a new cell, or the one with this index, and gives its output area at once."""
        index = self.add(cell) if isinstance(cell, str) else cell
        self.page.evaluate(_RUN_CELL, index)
        return self.output(index)

    def wait(self):
        self.page.evaluate("window.running")

    def run(self, cell):
        output = self.start(cell)
        self.wait()
        return output

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, given]) => { await jupyterapp.commands.execute(name, given) }", [name, arguments]
        )

    def save(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.context.save()")
        return nbformat.read(self.folder / self.name, 4)

    def clear(self):
        self.page.evaluate(
            "() => { const all = jupyterapp.shell.currentWidget.model.sharedModel;"
            " all.deleteCellRange(0, all.cells.length) }"
        )

    def kernel(self, script):
        """Runs JavaScript, in which `kernel` is the notebook's connection."""
        return self.page.evaluate(f"async () => {{ const kernel = {_KERNEL}; return await ({script}) }}")

    def record_states(self):
        self.kernel("""window.states ??= (
            kernel.statusChanged.connect((_, state) => states.push(state)),
            kernel.iopubMessage.connect((_, {header}) => {
                if (header.msg_type === "execute_input") window.states = [kernel.status];
            }),
            []
        )""")

    def states(self):
        """What the page has believed of the kernel since the last cell began."""
        return self.page.evaluate("states")

    def state_on_server(self):
        url = f"{self._address}api/kernels/{self.kernel('kernel.id')}?token={self._token}"
        return self.page.request.get(url).json()["execution_state"]

    @contextmanager
    def cut_off(self):
        """The socket breaks, and no new one can be opened."""
        self.kernel(
            "window.connect = kernel._createSocket, kernel._createSocket = () => {}, kernel._ws.close(4000)"
        )
        try:
            yield
        finally:
            self.kernel("kernel._createSocket = window.connect, kernel.reconnect()")
