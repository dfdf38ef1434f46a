"""Sets up a virtual environment in .venv, once, and runs something in it.

python run.py demo [FOLDER]    count words, and chart the top 15
python run.py lab              open the quickstart notebook in JupyterLab
python run.py test [OPTIONS]   run the tests
python run.py lint             check style, types and import layers
python run.py bench NAME       one of the benchmarks in docs/performance.md, such as everyday
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
EXTRAS = {"demo": "", "lab": "[lab]", "test": "[test]", "lint": "[lint,test]", "bench": "[bench]"}
CHECKS = (
    "ruff check",
    "ruff format --check",
    "mypy",
    "mypy --platform win32 --cache-dir .mypy_cache/win32",
    "lint-imports",
)


def install(extras: str) -> None:
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + extras.encode()).hexdigest()
    done = VENV / f"installed-{wanted[:16]}"
    if done.exists():
        return
    print(f"Installing mr-magics{extras} into {VENV} ...", file=sys.stderr, flush=True)
    if not PROGRAMS.exists():
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    run("python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-e", f"{ROOT}{extras}")
    done.touch()


def run(program: str, *arguments: str, folder: Path | None = None) -> None:
    environment = os.environ | {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"}
    with subprocess.Popen([str(PROGRAMS / program), *arguments], cwd=folder, env=environment) as process:
        while process.returncode is None:
            with contextlib.suppress(KeyboardInterrupt):  # the program gets it too, and decides
                process.wait()
    if process.returncode:
        sys.exit(process.returncode)


def main(command: str = "", *arguments: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("mr-magics needs Python 3.11 or later")
    if command not in EXTRAS or (command == "bench" and not arguments):
        sys.exit(__doc__)
    install(EXTRAS[command])
    if command == "demo":
        run("python", "-m", "mr_magics", *arguments)
    elif command == "lab":
        run("jupyter-lab", "--ip=127.0.0.1", *arguments, "quickstart.ipynb", folder=ROOT / "notebooks")
    elif command == "test":
        run("pytest", *arguments, folder=ROOT)
    elif command == "bench":
        run("python", "-m", f"benchmarks.{arguments[0]}", *arguments[1:], folder=ROOT)
    else:
        for check in CHECKS:
            run(*check.split(), folder=ROOT)


if __name__ == "__main__":
    main(*sys.argv[1:])
