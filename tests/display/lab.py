"""A real JupyterLab on loopback, and a notebook of it in headless Chromium."""

import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager

import nbformat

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
    panel.content.activeCellIndex = index;
    window.running = jupyterapp.commands.execute("notebook:run-cell");
    return index;
}"""


@contextmanager
def jupyter_lab(home):
    """Gives the server's address and token. Notebooks go in `home / "work"`."""
    (home / "work").mkdir()
    for plugin, values in _SETTINGS.items():
        file = home / "settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    folders = (
        "JUPYTER_CONFIG_DIR",
        "JUPYTER_DATA_DIR",
        "JUPYTER_RUNTIME_DIR",
        "IPYTHONDIR",
        "MR_MAGICS_HOME",
    )
    environment = os.environ | {name: str(home / name.lower()) for name in folders}
    environment |= {
        "JUPYTERLAB_SETTINGS_DIR": str(home / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(home / "workspaces"),
        "JUPYTER_TOKEN": secrets.token_hex(16),
    }
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        *("--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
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


class Notebook:
    def __init__(self, page, address, token, folder):
        self.page, self.folder = page, folder
        self._address, self._token = address, token

    def open(self, name):
        if not (self.folder / name).exists():
            kernel = {"name": "python3", "display_name": "Python 3"}
            nbformat.write(nbformat.v4.new_notebook(metadata={"kernelspec": kernel}), self.folder / name)
        self.page.goto(f"{self._address}doc/tree/{name}?token={self._token}&reset")
        self.page.wait_for_function("window.jupyterapp?.shell.currentWidget?.context?.isReady")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def start(self, source):
        """Runs a new cell, and gives its output area at once."""
        index = self.page.evaluate(_ADD_CELL, source)
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index).locator(".jp-OutputArea")

    def wait(self):
        self.page.evaluate("window.running")

    def run(self, source):
        output = self.start(source)
        self.wait()
        return output

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, given]) => { await jupyterapp.commands.execute(name, given) }", [name, arguments]
        )
