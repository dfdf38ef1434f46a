"""What stands for a dict and is only read: a row of input, and the notebook's tables that are not copied."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

from mr_magics.compiler.native.library.comparing import is_same, quick_hash
from mr_magics.compiler.native.library.dicts import Dict, NotGiven
from mr_magics.compiler.native.lowering.intrinsics import (
    Anything,
    bail,
    fields,
    require,
)
from mr_magics.compiler.native.lowering.names import FixedDict, LargeTable
from mr_magics.compiler.native.lowering.rules import (
    comptime,
    each,
    implements,
    in_python,
    intrinsic,
)
from mr_magics.compiler.native.lowering.source import Unsupported
from mr_magics.compiler.native.lowering.statements import Lowering
from mr_magics.compiler.native.lowering.types import (
    BOOL,
    JSON,
    LONGEST_TUPLE,
    NONE,
    STR,
    Record,
    StandIn,
    TaggedUnion,
    Type,
    cells_in,
)
from mr_magics.compiler.native.lowering.values import Value, static

_SAMPLED = 2000
UNREAD = static(object())
"""In place of a field of CSV that the code is not known to read."""


class Row(StandIn):
    """Its fields are a dict from each name to its place, and a tuple or a list of the values.

    Code that needs more of it is compiled again, with a dict.
    """

    stands_for = dict
    is_provisional = True


@intrinsic(Anything)
def _place(lowering: Lowering, row: Value, name: Value) -> Value:
    if not isinstance(name.known, str):
        lowering.facts.mark(Row)
        raise Unsupported
    return lowering.constant(row.items[0].known.get(name.known))


@intrinsic(Anything)
def _field_at(lowering: Lowering, row: Value, place: Value) -> Value:
    values = row.items[1]
    if not values.items:
        return lowering.apply(operator.getitem, values, place)
    if values.items[place.known].known is not UNREAD.known:
        return values.items[place.known]
    lowering.facts.mark(Row, place.known)  # so the next pass decodes it
    return Value(STR, [lowering.machine] * STR.width)


@intrinsic(Anything)
def names_in(lowering: Lowering, row: Value) -> Value:
    """For a loop that is unrolled."""
    if len(names := tuple(row.items[0].known)) > LONGEST_TUPLE:
        lowering.facts.mark(Row)
        raise Unsupported
    return lowering.constant(names)


def as_dict(names: Any, values: Any) -> Any:
    return dict(zip(names, list(values)))  # noqa: B905


@implements(dict.get)
def _get(row: Row, name: Any, default: Any = None) -> Any:
    if _place(row, name) is not None:
        return _field_at(row, _place(row, name))
    if default is NotGiven:
        raise KeyError
    return default


@implements(operator.getitem)
def _field(row: Row, name: Any) -> Any:
    return _get(row, name, NotGiven)


@implements(operator.contains)
def _has(row: Row, name: Any) -> bool:
    return _place(row, name) is not None


@implements(len)
def _width(row: Row) -> int:
    return len(names_in(row))


@implements(operator.truth, bool)
def _is_filled(row: Row) -> bool:
    return True


# A notebook's dict of functions or patterns


@implements(dict.items)
def _fixed_items(table: FixedDict) -> Any:
    return fields(table)


@implements(dict.keys, each)
def _fixed_keys(table: FixedDict) -> Iterator[Any]:
    for key, _ in fields(table):
        yield key


@implements(dict.values)
def _fixed_values(table: FixedDict) -> Iterator[Any]:
    for _, value in fields(table):
        yield value


@implements(len)
def _fixed_length(table: FixedDict) -> int:
    return len(fields(table))


@implements(operator.getitem)
def _fixed_item(table: FixedDict, key: Any) -> Any:
    return _fixed_get(table, key, NotGiven)


@implements(operator.contains)
def _fixed_contains(table: FixedDict, key: Any) -> bool:
    quick_hash(key)
    return key in list(_fixed_keys(table))


@implements(dict.get)
def _fixed_get(table: FixedDict, key: Any, default: Any = None) -> Any:
    quick_hash(key)
    for known, value in fields(table):
        if is_same(known, key):
            return value
    if default is NotGiven:
        raise KeyError
    return default


# A large table stays in Python, and the answers that it has given are remembered.


@intrinsic(Anything)
def _entry_type(lowering: Lowering, table: Value) -> Value:
    """From a sample. An entry of another type fails a guard."""
    thing = table.known
    if (key := ("entries", id(thing))) not in lowering.facts.kept:
        entries = thing.values() if isinstance(thing, dict) else thing
        sample = list(islice(entries, 0, None, 1 + len(thing) // _SAMPLED))
        lowering.facts.kept[key] = lowering.facts.type_of(sample, *key)
    lowering.read_only |= cells_in(lowering.facts.kept[key]) - cells_in(JSON)
    return static(lowering.facts.kept[key])


@implements(len)
def _large_length(table: LargeTable) -> int:
    return _length_of(fields(table)[0])


@comptime
def _length_of(table: Any) -> int:
    return len(table)


@implements(operator.truth, bool)
def _large_truth(table: LargeTable) -> bool:
    return len(table) != 0


@comptime
def _asker(table: Any, name: str) -> Any:
    return getattr(table, name)


@implements(operator.contains)
def _large_contains(table: LargeTable, key: Any) -> Any:
    return in_python(_asker(fields(table)[0], "__contains__"), BOOL, (key,))


@implements(operator.getitem)
def _large_item(table: LargeTable, key: Any) -> Any:
    if isinstance(fields(table)[0], defaultdict):
        require(key in table)
    if isinstance(key, slice) or isinstance(fields(table)[0], set | frozenset):
        bail("is not supported for a large table")
    return in_python(_asker(fields(table)[0], "__getitem__"), _entry_type(fields(table)[0]), (key,))


@implements(dict.get)
def _large_get(table: LargeTable, key: Any, default: Any = None) -> Any:
    if not isinstance(fields(table)[0], dict):
        raise AttributeError
    found = in_python(_finder(fields(table)[0]), _if_found(_entry_type(fields(table)[0])), (key,))
    return default if found is None else found[0]


@comptime
def _finder(table: Dict) -> Any:
    return lambda key: (table[key],) if key in table else None


@comptime
def _if_found(kind: Type) -> Type:
    return TaggedUnion([NONE, Record(tuple, [kind])])
