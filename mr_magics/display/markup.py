"""HTML in which all text is escaped.

Styles are inline and nothing is SVG, since an untrusted notebook loses the rest. Colours are the page's
own, translucent greys and a few mid-tones, so that one saved output suits light and dark themes.
"""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Sequence

from mr_magics.core.text import printable

BLUE, GREEN, RED, AMBER, GREY = "#3d84e0", "#2e9e5b", "#e0524d", "#c98600", "#858c96"
STATE_COLOURS = {"queued": AMBER, "running": BLUE, "succeeded": GREEN, "failed": RED, "killed": GREY}
RULE, TINT = "1px solid rgba(128,128,128,0.28)", "rgba(128,128,128,0.12)"
MONOSPACE = "font-family:Menlo,Consolas,monospace;font-size:12px"

_LINK = re.compile(r'<button class="mr-link"[^>]*>(.*?)</button>', re.DOTALL)
_CONTROL = re.compile(r"<button[^>]*>.*?</button>|<input[^>]*>", re.DOTALL)


class Html(str):
    """Markup, as opposed to text."""


def joined(children: Iterable[object]) -> Html:
    """`None` and `False` are left out, and lists are flattened."""
    return Html("".join(map(_markup, children)))


def _markup(child: object) -> str:
    if isinstance(child, list):
        return joined(child)
    if child is None or child is False:
        return ""
    return child if isinstance(child, Html) else html.escape(printable(str(child)))


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_markup("" if value is True else str(value))}"'
        for key, value in attributes.items()
        if value not in (None, False, "")
    )
    return Html(f"<{name}{listed}>" + ("" if name == "input" else f"{joined(children)}</{name}>"))


def div(style: str, *children: object) -> Html:
    return tag("div", *children, style=style)


def span(style: str, *children: object) -> Html:
    return tag("span", *children, style=style)


def muted(*children: object) -> Html:
    return span("opacity:0.68", *children)


def strong(*children: object) -> Html:
    return span("font-weight:600", *children)


def small(*children: object) -> Html:
    return span("opacity:0.6;font-size:11px;white-space:nowrap", *children)


def titled(name: object, summary: object) -> Html:
    return joined([span("margin-right:10px", strong(name)), muted(summary)])


def frame(*children: object) -> Html:
    # An untrusted notebook drops `overflow-wrap`, and keeps the older `word-wrap`.
    style = (
        f"border:{RULE};border-radius:8px;padding:10px 14px;margin:2px 0;max-width:820px;font-size:13px;"
        "line-height:1.55;word-wrap:break-word;overflow-wrap:anywhere"
    )
    # The classes keep MathJax from reading a pair of dollar signs as a formula.
    return tag("div", *children, style=style, class_="mr-magics tex2jax_ignore mathjax_ignore")


def row(*children: object, style: str = "") -> Html:
    return div(f"display:flex;align-items:center;gap:10px;{style}", *children)


def heading(left: Sequence[object], right: Sequence[object] = ()) -> Html:
    """In a narrow output, the right side moves to a line of its own."""
    sides = div("flex:1 1 auto", *left), row(*right)
    return div("display:flex;flex-wrap:wrap;align-items:center;column-gap:10px;margin-bottom:6px", *sides)


def state(name: str, label: str = "") -> Html:
    return span(f"color:{STATE_COLOURS[name]};font-weight:600;white-space:nowrap", f"● {label or name}")


def bar(share: float, colour: str = BLUE, width: str = "100%") -> Html:
    percent = max(0.0, min(100.0, share * 100))
    fill = div(f"width:{percent:.1f}%;height:6px;border-radius:3px;background-color:{colour}")
    track = f"width:{width};border-radius:3px;background-color:rgba(128,128,128,0.22)"
    return tag("div", fill, style=track, role="progressbar", aria_valuenow=f"{percent:.0f}")


def code(text: str, edge: str = "", *, wraps: bool = True) -> Html:
    style = f"{MONOSPACE};white-space:{'pre-wrap' if wraps else 'pre'};background-color:{TINT};"
    style += "border-radius:4px;padding:6px 10px;margin:4px 0;max-height:360px;overflow:auto"
    return div(style + (f";border-left:3px solid {edge}" if edge else ""), text.rstrip("\n"))


def note(text: object, colour: str = AMBER) -> Html:
    return div(f"border-left:3px solid {colour};padding-left:8px;margin:5px 0", text)


def section(title: str, summary: object, *children: object, is_open: bool = False) -> Html:
    name = span("display:inline-block;width:72px", title)
    top = tag("summary", name, muted(summary), style="cursor:pointer")
    return tag("details", top, div("margin:4px 0 8px 14px", *children), open=is_open, data_key=title)


def table(
    titles: Sequence[object], rows: Iterable[Sequence[object]], align: str, width: str = "100%"
) -> Html:
    """`align` has a `<` or a `>` for each column."""
    sides = ["text-align:left" if side == "<" else "text-align:right;white-space:nowrap" for side in align]

    def line(cell: str, values: Sequence[object], style: str) -> Html:
        cells = zip(values, sides, strict=True)
        return tag("tr", [tag(cell, v, style=f"{side};padding:2px 8px") for v, side in cells], style=style)

    top = [span("font-weight:400;opacity:0.68;white-space:nowrap", title) for title in titles]
    lines = [line("td", values, f"background:none;border-top:{RULE}") for values in rows]
    style = f"width:{width};margin:0;border-collapse:collapse;table-layout:auto;font-size:13px;color:inherit"
    return tag("table", tag("tbody", bool(top) and line("th", top, "background:none"), lines), style=style)


def button(label: object, action: str, argument: object = None, *, enabled: bool = True) -> Html:
    """A click on it reaches `View.act`."""
    return tag("button", label, data_action=action, data_argument=_text(argument), disabled=not enabled)


def link(label: object, action: str, argument: object) -> Html:
    return tag("button", label, class_="mr-link", data_action=action, data_argument=_text(argument))


def without_controls(markup: Html) -> Html:
    """Links become text. All text is escaped, so every tag that is found is one of ours."""
    return Html(_CONTROL.sub("", _LINK.sub(r"<span>\1</span>", markup)))


def pager(page: int, size: int, total: int) -> Html:
    last = max(0, (total - 1) // size)
    if not last:
        return Html()
    turns = {"First": 0, "Previous": page - 1, "Next": page + 1, "Last": last}
    buttons = [
        button(label, "page", to, enabled=to != page and 0 <= to <= last) for label, to in turns.items()
    ]
    place = f"{page * size + 1:,}–{min(total, (page + 1) * size):,} of {total:,}"
    return row(div("flex:1", muted(place)), buttons, style="margin-top:8px")


def _text(argument: object) -> str | None:
    return None if argument is None else str(argument)
