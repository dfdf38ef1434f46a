"""Runs, ranges, the merge and grouping together, against one stable sort."""

import random

import pytest

from mr_magics.core import columns, counters
from mr_magics.core.limits import Limits
from mr_magics.core.task import TaskContext
from mr_magics.shuffle import ordering
from mr_magics.shuffle.blocks import BlockWriter, DamagedFile
from mr_magics.shuffle.merge import groups, merge
from mr_magics.shuffle.ordering import BY_KEY, ShuffleSpec, SortColumn
from mr_magics.shuffle.runs import SAMPLES, RunWriter, balanced_ranges, runs_in_range
from mr_magics.storage.location import Location
from tests import oddities, oracle


def write_runs(path, runs, spec, limits):
    with BlockWriter(Location(str(path))) as blocks:
        writer = RunWriter(blocks, spec, limits)
        for run in runs:
            frame = columns.pair_frame(*map(columns.encode, zip(*run, strict=True)))
            writer.add_run(ordering.sort(ordering.sortable(frame, spec.order), spec.order))
        return blocks.finish(), writer.samples


@pytest.mark.parametrize("seed", range(40))
def test_ranges_of_merged_runs_are_one_stable_sort(seed, tmp_path):
    rng = random.Random(seed)
    descending = rng.random() < 0.3
    spec = ShuffleSpec((SortColumn("key", descending),), 1)
    task = TaskContext(limits=Limits(buffer=rng.choice([2000, 20_000, 10**7]), fan_in=rng.choice([2, 3, 16])))
    numbers, files, samples, pairs = iter(range(10**6)), [], [], []
    make_key = oddities.key_maker(rng)
    for file in range(rng.randrange(1, 5)):
        make_key = oddities.key_maker(rng) if rng.random() < 0.2 else make_key
        runs = [
            [(oracle.as_key(make_key()), next(numbers)) for _ in range(rng.randrange(1, 60))]
            for _ in range(rng.randrange(1, 4))
        ]
        written, sampled = write_runs(tmp_path / str(file), runs, spec, task.limits)
        files, samples = [*files, written], samples + sampled
        pairs += [pair for run in runs for pair in run]

    merged, sizes = [], []
    for keys in balanced_ranges(samples, rng.randrange(1, 5)):
        runs = [run for file in files for run in runs_in_range(file, keys, spec, task.limits)]
        for batch in groups(merge(runs, spec.order, task), spec.grouping, task):
            merged += [pair for frame in batch.frames for pair in columns.decode_pairs(frame)]
            sizes += batch.sizes.to_list()

    expected = sorted(pairs, key=lambda pair: oracle.rank(pair[0]), reverse=descending)
    assert repr(merged) == repr(expected)
    assert sum(sizes) == len(pairs)
    assert len(sizes) == len({oracle.rank(key) for key, _ in pairs})


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("stem", ["", "a shared beginning/"])
@pytest.mark.parametrize("longest", [3, 11, 30])
def test_long_text_columns_sort_stably(descending, stem, longest):
    rng = random.Random(longest)
    keys = [stem + "".join(rng.choices("\0aaaaaaaaaaé", k=rng.randrange(longest))) for _ in range(3000)]
    frame = columns.pair_frame(columns.encode(keys), columns.encode(range(3000)))
    in_order = columns.decode_pairs(ordering.sort(frame, [SortColumn("key", descending)]))
    assert in_order == sorted(columns.decode_pairs(frame), key=lambda pair: pair[0], reverse=descending)


def test_many_runs_take_several_passes(tmp_path):
    task = TaskContext(limits=Limits(buffer=2000, fan_in=2))
    runs = [[(key, run) for key in range(30)] for run in range(8)]
    file, samples = write_runs(tmp_path / "runs", runs, BY_KEY, task.limits)
    (everything,) = balanced_ranges(samples, 1)
    frames = list(merge(runs_in_range(file, everything, BY_KEY, task.limits), BY_KEY.order, task))
    assert task.counters[counters.MERGE_PASSES] == 2
    assert max(map(columns.size_of, frames)) <= task.limits.buffer
    assert [pair for frame in frames for pair in columns.decode_pairs(frame)] == sorted(sum(runs, []))  # noqa: RUF017


def test_ranges_balance_bytes_rather_than_keys(tmp_path):
    run = [(key, "x" * (1000 if key < 100 else 1)) for key in range(2000)]
    file, samples = write_runs(tmp_path / "runs", [run] * 3, BY_KEY, Limits())
    sizes = [
        sum(
            columns.size_of(frame)
            for run in runs_in_range(file, keys, BY_KEY, Limits())
            for frame in run.frames
        )
        for keys in balanced_ranges(samples, 4)
    ]
    assert len(samples) <= SAMPLES
    assert max(sizes) < 1.2 * min(sizes)


def test_a_block_holds_only_its_own_text(tmp_path):
    run = [(key, (random.randbytes(50).hex(),)) for key in range(2000)]
    file, _ = write_runs(tmp_path / "runs", [run], BY_KEY, Limits(2 * 10**6))
    assert len(file.index()) > 20
    assert file.stored_size < 1.2 * file.size


def test_every_flipped_byte_is_noticed(tmp_path):
    path = tmp_path / "runs"
    file, _ = write_runs(path, [[("a", 1), ("b", 2)]], BY_KEY, Limits())
    data = path.read_bytes()
    for place in range(len(data)):
        path.write_bytes(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])
        with pytest.raises(DamagedFile):
            list(file.frames())


@pytest.mark.parametrize("seed", range(40))
def test_the_first_rows_are_those_of_a_stable_sort(seed):
    rng = random.Random(seed)
    floats = [0.0, -0.0, 1.5, -2.5, float("inf"), float("nan")]
    choices = rng.choice([range(5), range(2**62, 2**62 + 99), floats, [*range(9), None], "abc"])
    keys = [(rng.choice(choices), rng.randrange(3)) for _ in range(rng.randrange(1, 200))]
    for descending in (False, True):
        order = (SortColumn("key", descending),)
        frame = ordering.sortable(columns.pair_frame(*map(columns.encode, (keys, range(len(keys))))), order)
        whole = ordering.sort(frame, order)["value"].to_list()
        for count in (0, 1, 2, 15, 60, 500):
            assert ordering.first(frame, order, count)["value"].to_list() == whole[:count]
