"""Dicts, `Counter` and `defaultdict`."""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from mr_magics.compiler.native.library.comparing import quick_hash
from mr_magics.compiler.native.lowering.intrinsics import (
    admit,
    bail,
    container,
    fields,
    is_known,
    make,
    note,
    require,
    type_of,
)
from mr_magics.compiler.native.lowering.names import FixedDict, LargeTable
from mr_magics.compiler.native.lowering.rules import (
    Member,
    Operation,
    each,
    implements,
    merged,
)
from mr_magics.compiler.native.lowering.types import (
    StandIn,
)
from mr_magics.compiler.native.runtime.containers import (
    add_key,
    clear_hashed,
    entries_of,
    entry_size,
    find_entry,
    header,
    key_in,
    new_dict,
    remove_entry,
    set_value_in,
    value_in,
)

Dict = dict[Any, Any]


class NotGiven:
    """The default of an argument for which `None` is a value like any other."""


class Keys(StandIn):
    stands_for: type = type({}.keys())


class Values(StandIn):
    stands_for: type = type({}.values())


class Items(StandIn):
    stands_for: type = type({}.items())


def _find(entries: Any, key: Any, hashed: int) -> int:
    entry = find_entry(header(entries), hashed, entry_size(entries))
    if entry:
        require(key_in(entries, entry) == key)
    return entry


def put(entries: Any, key: Any, value: Any) -> None:
    admit(entries, type_of(key))
    admit(entries, type_of(value), 1)
    hashed = quick_hash(key)
    set_value_in(entries, _find(entries, key, hashed) or add_key(entries, hashed, key), value)


@implements(merged)
def _merge(entries: Any, others: dict | FixedDict) -> None:
    for key, value in others.items():
        put(entries, key, value)


_pour = Operation("pour")


@implements(_pour)
def _pour_dict(entries: Any, others: dict | FixedDict) -> None:
    merged(entries, others)


@implements(_pour)
def _pour_pairs(entries: Any, pairs: Member) -> None:
    for key, value in pairs:
        put(entries, key, value)


# Making


@implements(dict)
def _dict(items: Any = (), /, **named: Any) -> Any:
    _pour(result := container(dict, new_dict()), items)
    _pour(result, named)
    return result


@implements(defaultdict)
def _default_dict(factory: Any, items: Any = ()) -> Any:
    if not is_known(factory) or factory is None:
        bail("needs a factory that is the same for every record")
    _pour(result := container(defaultdict, new_dict(), factory), items)
    return result


@implements(Counter)
def _counter(items: Any = ()) -> Any:
    _tally(result := container(Counter, new_dict()), items, 1)
    return result


@implements(dict.fromkeys)
def _from_keys(keys: Any, value: Any = None) -> Any:
    return {key: value for key in keys}  # noqa: C420


@implements(dict.copy, Counter.copy)
def _copy(entries: Dict) -> Any:
    return Counter(entries) if isinstance(entries, Counter) else dict(entries)


@implements(operator.or_)
def _united(a: Dict, b: Dict) -> Any:
    if type(a) is not dict or type(b) is not dict:
        bail("is not supported for a Counter or a defaultdict")
    return {**a, **b}


# Reading


@implements(len)
def _length(entries: Dict) -> int:
    return header(entries).length


@implements(operator.contains)
def _contains(entries: Dict, key: Any) -> bool:
    return _find(entries, key, quick_hash(key)) != 0


@implements(dict.get)
def _get(entries: Dict, key: Any, default: Any = None) -> Any:
    entry = _find(entries, key, quick_hash(key))
    return value_in(entries, entry) if entry else default


@implements(operator.getitem, dict.__getitem__)
def _item(entries: Dict, key: Any) -> Any:
    if entry := _find(entries, key, quick_hash(key)):
        return value_in(entries, entry)
    if isinstance(entries, Counter):
        return 0
    if not isinstance(entries, defaultdict):
        raise KeyError
    entries[key] = value = type_of(entries).factory()
    return value


@implements(dict.keys)
def _keys(entries: Dict) -> Any:
    return make(Keys, entries)


@implements(dict.values)
def _values(entries: Dict) -> Any:
    return make(Values, entries)


@implements(dict.items)
def _items(entries: Dict) -> Any:
    return make(Items, entries)


@implements(each)
def _each(view: dict | Keys | Values | Items) -> Iterator[Any]:
    entries = view if isinstance(view, dict) else fields(view)[0]
    for entry in entries_of(entries):
        if isinstance(view, Items):
            yield key_in(entries, entry), value_in(entries, entry)
        else:
            yield value_in(entries, entry) if isinstance(view, Values) else key_in(entries, entry)


@implements(len)
def _view_length(view: Keys | Values | Items) -> int:
    return len(fields(view)[0])


@implements(operator.truth, bool)
def _view_truth(view: Keys | Values | Items) -> bool:
    return len(fields(view)[0]) != 0


@implements(operator.contains)
def _view_contains(view: Keys | Values, value: Any) -> bool:
    return value in (fields(view)[0] if isinstance(view, Keys) else list(view))


# Changing


@implements(operator.setitem)
def _set_item(entries: Dict, key: Any, value: Any) -> None:
    note(entries, "changed")
    put(entries, key, value)


@implements(dict.setdefault)
def _set_default(entries: Dict, key: Any, default: Any = None) -> Any:
    if entry := _find(entries, key, quick_hash(key)):
        return value_in(entries, entry)
    entries[key] = default
    return default


@implements(dict.update)
def _update(entries: Dict, others: Any = (), /, **named: Any) -> None:
    note(entries, "changed")
    _pour(entries, others)
    _pour(entries, named)


@implements(operator.ior)
def _update_in_place(entries: Dict, others: Dict) -> Any:
    if isinstance(entries, Counter):
        bail("is not supported for a Counter")
    entries.update(others)
    return entries


@implements(dict.pop)
def _pop(entries: Dict, key: Any, default: Any = NotGiven) -> Any:
    note(entries, "changed")
    if entry := _find(entries, key, quick_hash(key)):
        remove_entry(entries, entry)
        return value_in(entries, entry)
    if default is NotGiven:
        raise KeyError
    return default


@implements(operator.delitem)
def _delete(entries: Dict, key: Any) -> None:
    entries.pop(key, None if isinstance(entries, Counter) else NotGiven)


@implements(dict.clear)
def _clear(entries: Dict) -> None:
    note(entries, "changed")
    clear_hashed(header(entries))


# Counter

_tally = Operation("tally")


@implements(_tally)
def _tally_counts(counts: Any, others: Dict, sign: int) -> None:
    was_empty = not counts
    for key, count in others.items():
        if sign > 0:
            put(counts, key, count if was_empty else count + counts.get(key, 0))
        else:
            put(counts, key, counts.get(key, 0) - count)


@implements(_tally)
def _tally_items(counts: Any, items: Member, sign: int) -> None:
    if isinstance(items, FixedDict | LargeTable):
        bail("is not supported for this table")
    for item in items:
        admit(counts, type_of(item))
        admit(counts, type_of(sign), 1)
        hashed = quick_hash(item)
        if entry := _find(counts, item, hashed):
            set_value_in(counts, entry, value_in(counts, entry) + sign)
        else:
            set_value_in(counts, add_key(counts, hashed, item), sign)


@implements(Counter.update)
def _count_in(counts: Counter[Any], items: Any) -> None:
    note(counts, "changed")
    _tally(counts, items, 1)


@implements(Counter.subtract)
def _count_out(counts: Counter[Any], items: Any) -> None:
    note(counts, "changed")
    _tally(counts, items, -1)


@implements(operator.add)
def _added(a: Counter[Any], b: Counter[Any]) -> Any:
    totals = {key: count + b[key] for key, count in a.items()} | {
        key: n for key, n in b.items() if key not in a
    }
    return Counter({key: count for key, count in totals.items() if count > 0})


@implements(operator.sub)
def _subtracted(a: Counter[Any], b: Counter[Any]) -> Any:
    require(all(count >= 0 for count in b.values()))
    return Counter({key: count - b[key] for key, count in a.items() if count - b[key] > 0})


@implements(operator.and_)
def _in_both(a: Counter[Any], b: Counter[Any]) -> Any:
    least = {key: count if count < b[key] else b[key] for key, count in a.items()}
    return Counter({key: count for key, count in least.items() if count > 0})


@implements(operator.iadd)
def _added_in_place(a: Counter[Any], b: Dict) -> Any:
    for key, count in b.items():
        a[key] += count
    for key in [key for key, count in a.items() if not count > 0]:
        del a[key]
    return a


@implements(Counter.total)
def _total(counts: Counter[Any]) -> Any:
    return sum(counts.values())


@implements(Counter.elements)
def _elements(counts: Counter[Any]) -> Iterator[Any]:
    for key, count in counts.items():
        for _ in range(count):
            yield key


@implements(Counter.most_common, keywords=True)
def _most_common(counts: Counter[Any], /, n: int | None = None) -> Any:
    if is_known(n) and n == 1:
        return [max(counts.items(), key=_second)] if counts else []
    ranked = sorted(counts.items(), key=_second, reverse=True)
    return ranked if n is None else ranked[: max(n, 0)]


def _second(pair: Any) -> Any:
    return pair[1]
