import random

import pytest

from mr_magics.core import columns
from mr_magics.core.limits import Limits
from mr_magics.core.task import TaskContext
from mr_magics.programs.sink import BadPair, ColumnSink, SinkFault
from tests import oddities, oracle


def collecting(buffer=1000, **options):
    frames = []
    return ColumnSink(frames.append, TaskContext(limits=Limits(buffer, record=10_000)), **options), frames


def decoded(frames):
    return [pair for frame in frames for pair in columns.decode_pairs(frame)]


@pytest.mark.parametrize("seed", range(40))
def test_kept_records_come_out_as_they_went_in(seed):
    rng = random.Random(seed)
    grouped = rng.random() < 0.5
    sink, frames = collecting(rng.choice([500, 10**6]), grouped=grouped)
    key, value, kept = oddities.key_maker(rng), oddities.value_maker(rng), []
    for _ in range(30):
        pairs = [(key(), value()) for _ in range(rng.choice([0, 1, 2, 20]))]
        sink.mark()
        sink.extend(rng.choice([tuple, tuple, list])(pair) for pair in pairs)
        if rng.random() < 0.3:
            sink.rollback()
        else:
            kept += [(oracle.as_key(key) if grouped else key, value) for key, value in pairs]
        assert sink.count == len(kept)
    sink.flush()
    assert repr(decoded(frames)) == repr(kept)
    assert repr(decoded([columns.concat(frames)])) == repr(kept)


def test_missing_items_keep_a_column_typed():
    sink, frames = collecting(10**6, grouped=True)
    pairs = [(("a", None), None), (("b", 1), 0.5), ((None, 2), None)]
    sink.extend(pairs * 3)
    sink.flush()
    together = columns.concat(frames)
    assert columns.decode_pairs(together) == pairs * 3
    assert all(map(columns.is_plain, together.dtypes))


def test_it_flushes_by_bytes_in_the_middle_of_a_record():
    sink, frames = collecting(buffer=80_000)
    sink.extend(("k", "x" * size) for size in [1] * 1000 + [5000] * 100)
    assert max(map(columns.size_of, frames)) < 20_000


@pytest.mark.parametrize("emitted", ["ab", (1, 2, 3), (), 7, {"a", "b"}])
def test_only_pairs_pass(emitted):
    sink, _ = collecting()
    with pytest.raises(BadPair, match="yield key, value"):
        sink.extend([("a", "b"), emitted])


def test_a_pair_over_the_limit_is_refused():
    with pytest.raises(BadPair, match="max_record_size"):
        collecting()[0].write("k", "x" * 20_000)


def test_a_swallowed_fault_is_raised_again():
    sink = ColumnSink(lambda pairs: 1 / 0, TaskContext(limits=Limits(buffer=8)))
    with pytest.raises(SinkFault):
        sink.write("k", "v")
    with pytest.raises(SinkFault):
        sink.flush()
