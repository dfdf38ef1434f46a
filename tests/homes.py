"""Folders for `MR_MAGICS_HOME`. In an empty one, the first job would spend seconds compiling the runtime."""

import contextlib
import os
import shutil
from pathlib import Path


def copy_compiled(source, home):
    """Code is stored under a digest of all that it depends on, so no outdated or damaged file is used."""
    Path(home).mkdir(mode=0o700, parents=True, exist_ok=True)
    with contextlib.suppress(OSError):  # there is none yet, or another process is replacing it
        shutil.copytree(Path(source, "compiled"), Path(home, "compiled"), dirs_exist_ok=True)


def new_home(folder):
    """With no history and no scratch, but with what the suite has compiled so far."""
    copy_compiled(os.environ["MR_MAGICS_HOME"], folder)
    return str(folder)
