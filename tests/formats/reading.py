"""Reads inputs as the engine would, in this process, and checks what every batch promises."""

import pickle
from pathlib import Path

import pytest

from mr_magics.core import columns
from mr_magics.core.errors import TaskFailed
from mr_magics.core.limits import Limits
from mr_magics.core.settings import Settings
from mr_magics.core.task import TaskContext
from mr_magics.formats.read.files import plan_files
from mr_magics.formats.read.options import ReadOptions
from mr_magics.formats.read.source import Member
from mr_magics.formats.read.splits import read_splits
from mr_magics.storage.listing import list_inputs

WHOLE = 1 << 40


def listed(path):
    (file,) = list_inputs(path, Settings())
    return file


def saved(content, name="input"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return listed(name)


def small_batches(size, **settings):
    return TaskContext(limits=Limits(buffer=8 * size), **settings)


def run_all(calls):
    return [pickle.loads(pickle.dumps(call))(TaskContext()) for call in calls]


def read_plan(plan, split_size=WHOLE, task=None):
    """(key, value, line) for each record."""
    splits = pickle.loads(pickle.dumps(plan.splits(split_size, run_all)))
    planned = sum(split.size for split in splits)
    assert planned == plan.size or any(isinstance(getattr(split, "input", None), Member) for split in splits)
    records = []
    for split, batches in read_splits(splits, task or TaskContext()):
        size = 0
        for batch in batches:
            keys, values = list(batch.keys()), batch.values()
            assert repr(columns.decode(batch.key_column())) == repr(keys)
            assert repr(columns.decode(batch.value_column())) == repr(values)
            assert batch.file == split.file
            assert batch.size >= 0
            records += zip(keys, values, map(batch.line, range(len(batch))), strict=True)
            size += batch.size
        assert size == split.size
        planned -= size
    assert planned == 0
    return records


def read(*files, split_size=WHOLE, task=None, **options):
    return read_plan(plan_files(files, ReadOptions(**options)), split_size, task)


def values(*files, **options):
    return [value for _, value, _ in read(*files, **options)]


def failure(*files, **options):
    with pytest.raises(TaskFailed) as caught:
        read(*files, **options)
    return caught.value.failure


def frame(*pairs):
    keys, values = zip(*pairs, strict=True)
    return columns.pair_frame(columns.encode(keys), columns.encode(values))
