"""Terminal IPython with the extension loaded. Import the `shell` fixture from here."""

import sys

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

WORD_COUNT = """
def mapper(key, line):
    for word in line.split():
        yield word, 1

def reducer(word, counts):
    yield word, sum(counts)
"""


class Shell:
    def __init__(self, ipython, capsys):
        self.ipython, self.names, self._capsys = ipython, ipython.user_ns, capsys
        self.out = self.err = ""

    def value(self, cell):
        result = self._run(cell)
        result.raise_error()
        return result.result

    def text(self, cell):
        self.value(cell)
        return self.out

    def error(self, cell):
        result = self._run(cell)
        assert not result.success, self.out
        return result.error_in_exec

    def _run(self, cell):
        self._capsys.readouterr()
        result = self.ipython.run_cell(cell, store_history=True)
        self.out, self.err = self._capsys.readouterr()
        return result


@pytest.fixture
def shell(capsys, monkeypatch, tmp_path, tmp_path_factory):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # IPython replaces it
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path_factory.mktemp("ipython")))
    (tmp_path / "words").mkdir()
    (tmp_path / "words" / "a.txt").write_text("fig plum fig\npear fig plum\n")
    config = Config(HistoryManager={"enabled": False})
    ipython = InteractiveShell.instance(config=config, colors="nocolor")
    ipython.run_line_magic("load_ext", "mr_magics")
    yield Shell(ipython, capsys)
    InteractiveShell.clear_instance()
