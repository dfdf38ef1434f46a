"""Where output goes: a notebook, terminal IPython or a script. Asking imports nothing."""

from __future__ import annotations

import sys
from typing import Any


def shell() -> Any:
    """IPython's shell, or `None` in a script."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython and get_ipython()


def is_notebook() -> bool:
    return getattr(shell(), "kernel", None) is not None


def bundle(text: str, html: str) -> dict[str, Any]:
    return {"text/plain": text, "text/html": str(html)}


def show(text: str, html: str) -> None:
    if not is_notebook():
        print(text)
        return
    from IPython.display import display

    display(bundle(text, html), raw=True)
