"""Counters, under Hadoop's names."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

Name = tuple[str, str]

FRAMEWORK = "Map-Reduce Framework"
JOB = "Job Counters"
HOW_IT_RAN = "How it ran"
"""By a function's role, and why it was interpreted. It becomes the function's line on the card."""
PENDING = "not run yet"
"""That line, until the function has run."""

MAP_INPUT_RECORDS = FRAMEWORK, "Map input records"
MAP_OUTPUT_RECORDS = FRAMEWORK, "Map output records"
MAP_OUTPUT_BYTES = FRAMEWORK, "Map output bytes"
MAP_MATERIALIZED_BYTES = FRAMEWORK, "Map output materialized bytes"
MAP_INTERPRETED_RECORDS = FRAMEWORK, "Map records interpreted"
REDUCE_INTERPRETED_GROUPS = FRAMEWORK, "Reduce groups interpreted"
COMBINE_INPUT_RECORDS = FRAMEWORK, "Combine input records"
COMBINE_OUTPUT_RECORDS = FRAMEWORK, "Combine output records"
SPILLED_RECORDS = FRAMEWORK, "Spilled Records"
SPILLS = FRAMEWORK, "Spills"
MERGE_PASSES = FRAMEWORK, "Extra merge passes"
SHUFFLE_BYTES = FRAMEWORK, "Reduce shuffle bytes"
REDUCE_INPUT_GROUPS = FRAMEWORK, "Reduce input groups"
REDUCE_INPUT_RECORDS = FRAMEWORK, "Reduce input records"
REDUCE_OUTPUT_RECORDS = FRAMEWORK, "Reduce output records"
REDUCE_OUTPUT_BYTES = FRAMEWORK, "Reduce output bytes"
SKIPPED_RECORDS = FRAMEWORK, "Bad records skipped"
MATCHED_KEYS = "Join", "Matched keys"
UNMATCHED_LEFT = "Join", "Unmatched left records"
UNMATCHED_RIGHT = "Join", "Unmatched right records"
BYTES_READ = "File Input Format Counters", "Bytes Read"
BYTES_REUSED = BYTES_READ[0], "Bytes reused"
BYTES_WRITTEN = "File Output Format Counters", "Bytes Written"

RECORD_COUNTERS = (
    MAP_INPUT_RECORDS,
    MAP_OUTPUT_RECORDS,
    REDUCE_INPUT_GROUPS,
    REDUCE_INPUT_RECORDS,
    REDUCE_OUTPUT_RECORDS,
)
_SOMETIMES_COUNTED = (
    *(MAP_INTERPRETED_RECORDS, REDUCE_INTERPRETED_GROUPS),
    *(COMBINE_INPUT_RECORDS, COMBINE_OUTPUT_RECORDS, SKIPPED_RECORDS),
    *(MAP_OUTPUT_BYTES, SPILLED_RECORDS, SPILLS, MERGE_PASSES, SHUFFLE_BYTES, REDUCE_OUTPUT_BYTES),
)
_BUILT_IN_NAMES = {name for _, name in (*_SOMETIMES_COUNTED, BYTES_READ, BYTES_REUSED, BYTES_WRITTEN)}
_ONLY_IN_JAVA = ("File System Counters", "Shuffle Errors")
BUILT_IN_GROUPS = (FRAMEWORK, JOB, UNMATCHED_LEFT[0], BYTES_READ[0], BYTES_WRITTEN[0], *_ONLY_IN_JAVA)
ENGINE_GROUPS = (*BUILT_IN_GROUPS, HOW_IT_RAN)


def launched_tasks(phase: str) -> Name:
    return JOB, f"Launched {phase} tasks"


def failed_tasks(phase: str) -> Name:
    return JOB, f"Failed {phase} tasks"


def time_spent(phase: str) -> Name:
    return JOB, f"Total time spent by all {phase} tasks (ms)"


class Counters(Mapping[Name, int]):
    """Read-only totals: `counters["group", "name"]`, or `counters["Map input records"]` by name alone.

    As in Hadoop, one that was never counted reads as 0, if it is built in or is asked for with its group.

    >>> totals = Counters({("Lines", "blank"): 2}, {("Lines", "blank"): 1})
    >>> totals["Lines", "blank"], totals["blank"], totals["Lines", "long"]
    (3, 3, 0)
    """

    def __init__(self, *parts: Mapping[Name, int]) -> None:
        self._totals: dict[Name, int] = {}
        for part in parts:
            for name, count in part.items():
                self._totals[name] = self._totals.get(name, 0) + count

    def __getitem__(self, name: Name | str) -> int:
        full = self._full_name(name)
        if full is None and name not in _BUILT_IN_NAMES:
            raise KeyError(name)
        return self._totals.get(full, 0) if full else 0

    def __contains__(self, name: Any) -> bool:
        return self._full_name(name) in self._totals

    def get(self, name: Any, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def _full_name(self, name: Name | str) -> Name | None:
        if not isinstance(name, str):
            return str(name[0]), str(name[1])
        matches = [full for full in self._totals if full[1] == name]
        matches = [full for full in matches if full[0] in BUILT_IN_GROUPS] or matches
        if len(matches) > 1:
            raise KeyError(f"{name!r} is in several groups; ask for one of {matches}")
        return matches[0] if matches else None

    def __iter__(self) -> Iterator[Name]:
        return iter(self._totals)

    def __len__(self) -> int:
        return len(self._totals)

    def by_group(self) -> dict[str, dict[str, int]]:
        """The user's groups first, in name order, then the built-in ones."""
        own = sorted(name for name in self._totals if name[0] not in BUILT_IN_GROUPS)
        built_in = [name for group in BUILT_IN_GROUPS for name in self._totals if name[0] == group]
        groups: dict[str, dict[str, int]] = {}
        for group, name in own + built_in:
            groups.setdefault(group, {})[name] = self._totals[group, name]
        return groups

    def _lines(self) -> Iterable[str]:
        for group, counts in self.by_group().items():
            yield group
            yield from (f"    {name}={count}" for name, count in counts.items())

    def __repr__(self) -> str:
        return "\n".join(self._lines()) or "No counters"


NO_RECORDS = Counters(dict.fromkeys(RECORD_COUNTERS, 0))
