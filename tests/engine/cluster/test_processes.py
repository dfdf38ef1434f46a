"""What differs on Windows, as far as another system can show it."""

import sys

from mr_magics.engine.cluster import processes
from mr_magics.languages.streaming.command import locate_program


def test_in_a_venv_on_windows_the_worker_is_the_interpreter_and_not_its_launcher(monkeypatch):
    monkeypatch.setattr(sys, "_base_executable", "C:/Python/python.exe")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        on_windows = processes._interpreter()
    assert on_windows == ("C:/Python/python.exe", {"__PYVENV_LAUNCHER__": sys.executable})


def test_the_windows_stores_stub_is_not_taken_for_python(tmp_path):
    for folder in ("WindowsApps", "bin"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "python3").touch(0o755)
    assert locate_program("python3", str(tmp_path / "WindowsApps")) == sys.executable
    assert locate_program("python3", str(tmp_path / "bin")) == str(tmp_path / "bin/python3")
