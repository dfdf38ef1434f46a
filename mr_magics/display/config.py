"""The settings, with secrets hidden."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence

from mr_magics.core import settings
from mr_magics.core.secrets import HIDDEN, mask
from mr_magics.core.text import columns, size
from mr_magics.display import markup as m
from mr_magics.display.view import bundle, show_static

_TITLES = ("Setting", "Value", "Meaning")
_HARMLESS = ("account_name", "account_host", "endpoint_url", "region_name", "profile", "user", "host", "port")


def show_settings(names: Sequence[str]) -> None:
    current = settings.current()
    meanings = dict(re.findall(r"^ *(\w+)  +(.+)$", settings.configure.__doc__ or "", re.MULTILINE))
    rows = [
        (name, mask(_shown(name, getattr(current, name)), current), meanings.get(name, "")) for name in names
    ]
    cells = [_cells(*row) for row in rows]
    hint = m.muted("%mr config NAME=VALUE changes one; the default is in brackets")
    text = columns([_TITLES, *((name, value or "default", meaning) for name, value, meaning in rows)], "<<<")
    html = m.frame(m.heading([m.strong("Settings")], [hint]), m.table(_TITLES, cells, "<<<"))
    show_static(bundle(text, html))


def _cells(name: str, value: str, meaning: str) -> list[m.Html]:
    return [
        m.span(f"{m.MONOSPACE};white-space:nowrap", name),
        m.div("min-width:110px", m.strong(value) if value else m.muted("default")),
        m.muted(meaning),
    ]


def _shown(name: str, value: object) -> str:
    if value is None or value == {}:
        return ""
    if isinstance(value, Mapping):
        return json.dumps(_hidden(value), ensure_ascii=False)
    return size(value) if isinstance(value, int) and name.endswith(("memory", "size")) else str(value)


def _hidden(options: Mapping[str, object]) -> dict[str, object]:
    """A store may take a secret under any name, so only values known to be harmless show."""
    shown: dict[str, object] = {}
    for name, value in options.items():
        if isinstance(value, Mapping):
            shown[str(name)] = _hidden(value)
        else:
            is_harmless = isinstance(value, bool) or (name in _HARMLESS and isinstance(value, str | int))
            shown[str(name)] = value if is_harmless else HIDDEN
    return shown
