"""Finds the kept maps of an input, so that only the rest is cut into splits and read.

A map is kept under the pieces that it read: whole files, or a stretch of the splits of one.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

from mr_magics.core.batch import Split
from mr_magics.engine.reuse.fingerprint import digest
from mr_magics.engine.reuse.inputs import Pieces
from mr_magics.engine.worker.messages import Report

Form = str | int | None
"""What a map's output is good for: totals of one kind, all values, so many first rows, or any use."""


@dataclass(frozen=True)
class Coverage:
    pieces: tuple[str, ...]
    form: Form = None
    # Of a piece that several maps share:
    split_size: int = 0
    cutting: str = ""
    first: int = 0
    last: int = 0
    count: int = 0

    def __str__(self) -> str:
        return json.dumps(list(vars(self).values()))

    @classmethod
    def parse(cls, text: str) -> Coverage:
        pieces, *rest = json.loads(text)
        return cls(tuple(pieces), *rest)


class KeptMap(NamedTuple):
    report: Report
    size: int


@dataclass(frozen=True)
class Unmapped:
    """Consecutive splits of one piece."""

    splits: Sequence[Split]
    coverage: Coverage | None  # `None` if the piece cannot be told from a later one

    def between(self, first: int, last: int) -> Unmapped:
        whole = self.coverage
        part = whole and replace(whole, first=whole.first + first, last=whole.first + last)
        return Unmapped(self.splits[first:last], part)

    @property
    def is_whole(self) -> bool:
        return not self.coverage or (self.coverage.first, self.coverage.last) == (0, self.coverage.count)


def coverage_of(stretches: Sequence[Unmapped], done: int | None) -> Coverage | None:
    """Of a map that has read the first `done` splits of these, or all."""
    ends = list(accumulate(len(one.splits) for one in stretches))
    done = ends[-1] if done is None else done
    read = [one for one, end in zip(stretches, ends, strict=True) if end <= done]
    read = read or [stretches[0].between(0, done)]
    covered = [one.coverage for one in read if one.coverage]
    if len(covered) < len(read):
        return None
    return Coverage(tuple(one.pieces[0] for one in covered)) if read[0].is_whole else covered[0]


Cut = Callable[[Sequence[int], int | None], tuple[int, list[Sequence[Split]]]]
"""Gives the split size and the splits of these pieces. It is told the size that an earlier job cut by."""


class MapFinder:
    """`kept` are those that would serve, and `take` gives one's report unless it is lost."""

    def __init__(
        self, pieces: Pieces, kept: Sequence[Coverage], take: Callable[[Coverage], KeptMap | None]
    ) -> None:
        self.pieces, self._take = pieces, take
        self._identities = list(pieces.identities)
        self._starting = defaultdict[str | None, list[Coverage]](list)
        for coverage in sorted(kept, key=lambda one: (len(one.pieces), one.last), reverse=True):
            self._starting[coverage.pieces[0]].append(coverage)

    def find(self, cut: Cut, cuts_matter: bool) -> list[KeptMap | Unmapped]:
        """All the input, in order. If `cuts_matter`, a map serves only if its splits are today's."""
        every = range(len(self._identities))
        if cuts_matter:
            size, all_splits = cut(every, None)
            self._identities = [
                identity and digest(identity, _cutting(splits))
                for identity, splits in zip(self._identities, all_splits, strict=True)
            ]
        found = list(self._whole_pieces())
        missing = [one for one in found if isinstance(one, int)]
        if cuts_matter:
            splits = [all_splits[piece] for piece in missing]
        else:
            begun = (one.split_size for piece in missing for one in self._starting[self._identities[piece]])
            size, splits = cut(missing, max(begun, default=0) or None)
        its_splits = dict(zip(missing, splits, strict=True))
        return [
            stretch
            for one in found
            for stretch in (self._stretches(one, its_splits[one], size) if isinstance(one, int) else [one])
        ]

    def _whole_pieces(self) -> Iterator[KeptMap | int]:
        """Each piece that kept maps do not cover is given by its number."""
        piece = 0
        while piece < len(self._identities):
            count, maps = self._covering(piece)
            yield from maps if maps else (piece,)
            piece += count

    def _covering(self, piece: int) -> tuple[int, list[KeptMap]]:
        """How many pieces from this one on, and their maps."""
        for coverage in self._starting.get(self._identities[piece], ()):
            count = len(coverage.pieces)
            if coverage.first or tuple(self._identities[piece : piece + count]) != coverage.pieces:
                continue
            chain = [coverage]
            while chain[-1].last < coverage.count and (next_ := self._from(coverage, chain[-1].last)):
                chain.append(next_)
            maps = [self._take(one) for one in chain] if chain[-1].last == coverage.count else [None]
            if all(maps):
                return count, list(filter(None, maps))
        return 1, []

    def _stretches(self, piece: int, splits: Sequence[Split], size: int) -> Iterator[KeptMap | Unmapped]:
        identity, count = self._identities[piece], len(splits)
        cutting = _cutting(splits) if count > 1 else ""
        coverage = Coverage((identity,), None, size, cutting, 0, count, count) if identity else None
        whole, first, place = Unmapped(splits, coverage), 0, 0
        while coverage and cutting and place < count:
            if (kept := self._from(coverage, place)) and (taken := self._take(kept)):
                yield from [whole.between(first, place)] * (first < place)
                yield taken
                first = place = kept.last
            else:
                place += 1
        if first < count:
            yield whole.between(first, count) if first else whole

    def _from(self, like: Coverage, first: int) -> Coverage | None:
        alike = self._starting.get(like.pieces[0], ())
        return next((one for one in alike if (one.cutting, one.first) == (like.cutting, first)), None)


def _cutting(splits: Sequence[Split]) -> str:
    places = ("file", "size", "start", "end", "first", "number", "count")
    return digest([[getattr(split, name, None) for name in places] for split in splits])
