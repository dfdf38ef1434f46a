"""Cuts large delimited files between records, and numbers the rows, by a scan on all workers.

A range cannot know whether it starts inside quotes, so it is scanned both ways. Going through the
ranges in order then picks the true outcome of each.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

import numpy as np

from mr_magics.formats.chunks import ChunkReader
from mr_magics.formats.csv_layout import Layout, find_layout
from mr_magics.formats.piece import Piece
from mr_magics.formats.plan import RunAll
from mr_magics.formats.source import Source
from mr_magics.task import Task

_LEAST_CALL, _LARGEST_CALL, _FEWEST_CALLS = 4 << 20, 64 << 20, 6  # smaller ranges share a call


@dataclass(frozen=True)
class Cut:
    """Whole records."""

    start: int
    end: int
    first_row: int
    layout: Layout


@dataclass
class _Outcome:
    inside: bool  # quotes, at the end
    first: int | None = None  # the offset of the first record
    rows: int = 0


_Scan = tuple[Layout, tuple[_Outcome, _Outcome]]


def find_cuts(files: Sequence[Sequence[Piece]], run_all: RunAll) -> list[list[Cut]]:
    """For each file, given as consecutive ranges of bytes."""
    groups, total = [], sum(pieces[-1].end for pieces in files)
    call_size = min(max(total // _FEWEST_CALLS, _LEAST_CALL), _LARGEST_CALL)
    for pieces in files:
        step = max(1, call_size // pieces[0].size)
        groups += [pieces[first : first + step] for first in range(0, len(pieces), step)]
    scans = chain.from_iterable(run_all([partial(_scan_all, group) for group in groups]))
    return [list(_cuts(list(islice(scans, len(pieces))), pieces[-1].end)) for pieces in files]


def _cuts(scans: list[_Scan], size: int) -> Iterator[Cut]:
    start, first_row, rows, inside = 0, 0, 0, False
    for layout, outcomes in scans:
        outcome = outcomes[inside]
        if outcome.first is not None and rows > first_row:
            yield Cut(start, outcome.first, first_row, layout)
            start, first_row = outcome.first, rows
        rows, inside = rows + outcome.rows, outcome.inside
    yield Cut(start, size, first_row, layout)


def _scan_all(pieces: Sequence[Piece], task: Task) -> list[_Scan]:
    with Source(pieces[0].input, task) as source:
        layout = find_layout(pieces[0], source)
        readers = (ChunkReader(layout.data_of(piece), source, for_columns=True) for piece in pieces)
        return [(layout, _scan(reader, layout)) for reader in readers]


def _scan(reader: ChunkReader, layout: Layout) -> tuple[_Outcome, _Outcome]:
    outcomes, grammar = (_Outcome(inside=False), _Outcome(inside=True)), layout.grammar
    for chunk in reader.chunks():
        are_rows = grammar.are_rows(chunk.lines, len(layout.names), reader.source.task.scanner)
        filled = True if are_rows else grammar.filled(chunk.lines.legible).to_numpy()
        states = {outcome.inside for outcome in outcomes}  # they soon agree, where there are quotes
        framings = {inside: grammar.record_starts(chunk.lines, inside, are_rows) for inside in states}
        for outcome in outcomes:
            starts, outcome.inside = framings[outcome.inside]
            outcome.rows += int(np.count_nonzero(starts & filled))
            if outcome.first is None and starts.any():
                outcome.first = chunk.offset if starts[0] else int(chunk.offsets[starts.argmax()])
    return outcomes
