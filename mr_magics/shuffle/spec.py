"""What a shuffle does. Grouping, `order_by`, secondary sort, joins and partitioners are all specs."""

from __future__ import annotations

from dataclasses import dataclass

PARTITION = "partition"


@dataclass(frozen=True)
class SortColumn:
    name: str
    descending: bool = False


@dataclass(frozen=True)
class ShuffleSpec:
    """A stable sort by `order`, whose first `group` columns make a group. Other columns are payload.

    If the first column is `PARTITION`, its integer names each row's reducer; else key ranges do.
    """

    order: tuple[SortColumn, ...]
    group: int

    @property
    def grouping(self) -> tuple[SortColumn, ...]:
        return self.order[: self.group]

    @property
    def partitioned(self) -> bool:
        return self.order[0].name == PARTITION


BY_KEY = ShuffleSpec((SortColumn("key"),), group=1)
