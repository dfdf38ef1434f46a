"""Things about a job that its user should see on the card."""

from __future__ import annotations

from collections.abc import Sequence

from mr_magics.core import counters
from mr_magics.core.text import first_few, share
from mr_magics.engine.result import Part

_HOT_SHARE, _HOT_LEAST = 0.3, 1000
_EVEN = 1.5  # times a key's mean share: of two or three keys, each holds much


def skew_notes(parts: Sequence[Part], counts: counters.Counters, step: int) -> list[str]:
    groups = [part.largest_group for part in parts if part.largest_group]
    key, records = max(groups, key=lambda group: group[1], default=("", 0))
    total, keys = counts[counters.REDUCE_INPUT_RECORDS], counts[counters.REDUCE_INPUT_GROUPS]
    is_even = records * keys < total * _EVEN
    if is_even or records < max(_HOT_LEAST, total * _HOT_SHARE):
        return []
    return [f"Step {step}: the key {key} holds {records / total:.0%} of the shuffled records"]


def join_notes(parts: Sequence[Part], counts: counters.Counters) -> list[str]:
    if counters.MATCHED_KEYS not in counts:
        return []
    left, right = counts[counters.UNMATCHED_LEFT], counts[counters.UNMATCHED_RIGHT]
    if counts[counters.MATCHED_KEYS] or not left or not right:
        return [f"Join: {left:,} left and {right:,} right records are unmatched"] if left or right else []
    examples = {name: key for part in reversed(parts) for name, key in part.examples.items()}
    left_key, right_key = (examples[name] for _, name in (counters.UNMATCHED_LEFT, counters.UNMATCHED_RIGHT))
    return [
        f"Join: nothing matched, of {left:,} left and {right:,} right records. "
        f"A left key is {left_key} and a right key is {right_key}"
    ]


def order_note(step: int, phase: str, changed: Sequence[str]) -> str:
    return (
        f"Step {step}: the {phase} phase changes {first_few(changed, 3)}, so it runs in order, in one task, "
        'on a copy. To use all workers, give state="split" (--state split) if each split may start afresh, '
        "or create a model or a connection in worker_init"
    )


def hooks_note(step: int) -> str:
    return (
        f"Step {step} has mapper hooks, so each file is one split. To use more workers, give split_size "
        'or state="split" (--state split), or create a model or a connection in worker_init'
    )


def as_they_ran(functions: Sequence[str], counts: counters.Counters) -> tuple[str, ...]:
    """Each function's line, with what the tasks have reported in place of what was planned."""
    reports = {name: n for (group, name), n in counts.items() if group == counters.HOW_IT_RAN and n}

    def reasons(role: str) -> dict[str, int]:
        return {name.partition(": ")[2]: n for name, n in reports.items() if name.startswith(f"{role}: ")}

    def line(planned: str) -> str:
        role, _, how = planned.partition(": ")
        compiled, obstacles = reports.get(role, 0), reasons(role)
        if how != counters.PENDING or not (compiled or obstacles):
            return planned
        facts = [f"folds {totals} on the map side" for totals in reasons("folds") if role == "reducer"]
        if obstacles:
            interpreted, blame = sum(obstacles.values()), max(obstacles, key=obstacles.__getitem__)
            facts.append(
                f"{share(interpreted, compiled + interpreted)} interpreted, for {blame}"
                if compiled
                else blame
            )
        return f"{role}: {'compiled' if compiled else 'interpreted'}" + (
            f" ({'; '.join(facts)})" if facts else ""
        )

    return tuple(map(line, functions))
