"""What a job may leave behind: files in scratch, and processes."""

import time
from pathlib import Path

import psutil


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.02)
    return value


def scratch_folders(scratch):
    return sorted(path.name.partition("-")[0] for path in Path(scratch).glob("*/*") if path.is_dir())


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def has_ended(pid):
    return not is_alive(pid)


def worker_processes(parent=None):
    def is_worker(process):
        try:
            return "mr_magics.engine.cluster.worker_main" in " ".join(process.cmdline())
        except psutil.Error:
            return False

    return [process for process in psutil.Process(parent).children() if is_worker(process)]


def first_time(marker):
    """True once, in whichever process asks first."""
    try:
        Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True
