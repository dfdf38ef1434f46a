"""What the cache of finished work holds."""

from __future__ import annotations

from mr_magics.core.settings import Settings
from mr_magics.core.text import and_more, columns, dotted, moment, shortened, size
from mr_magics.display import markup as m
from mr_magics.display.view import bundle, show_static
from mr_magics.engine.reuse.cache import Cache

_TITLES = ("Job", "Size", "Last used")
_MOST_ROWS = 20


def show_cache(settings: Settings, clears: bool) -> None:
    cache = Cache(settings)
    kept = cache.contents()
    total = size(sum(one.size for one in kept))
    if clears:
        cache.clear()
        print(f"Cleared {total} of kept work")
        return
    summary = dotted(f"{total} of at most {size(cache.limit())}", not settings.reuse and "reuse is off")
    rows = [(shortened(one.job, 60), size(one.size), moment(one.used)) for one in kept[:_MOST_ROWS]]
    more, where = and_more(len(kept) - _MOST_ROWS), f"In {cache.folder}; %mr cache clear empties it"
    table = rows and columns([_TITLES, *rows], "<><")
    html = m.frame(
        m.heading([m.titled("Kept work", summary)]),
        m.table(_TITLES, rows, "<>>") if rows else None,
        [m.div("", m.muted(line)) for line in (more, where) if line],
    )
    show_static(
        bundle("\n".join(line for line in (f"Kept work: {summary}", table, more, where) if line), html)
    )
