import gzip
import io

import pytest

from mr_magics.core import settings
from mr_magics.formats.write.parts import WriteOptions, write_part
from mr_magics.storage.listing import list_inputs
from tests.formats.reading import WHOLE, frame, read, small_batches, values
from tests.storage.places import new_place


@pytest.fixture
def bucket():
    return new_place("s3")


def inputs(url):
    return list_inputs(url, settings.current())


@pytest.mark.parametrize("batch_size", [10, 1 << 20])
def test_small_remote_files_arrive_in_order_whatever_the_memory(bucket, batch_size):
    files = {f"{n:02}": f"{n}\n".encode() * (n % 7) for n in range(20)}
    bucket.write(files)
    found = values(*inputs(bucket.url), task=small_batches(batch_size))
    assert found == b"".join(files.values()).decode().split()


@pytest.mark.parametrize("split_size", [400, WHOLE])
def test_remote_files_are_read_by_range(bucket, split_size):
    text, parquet = b"one line\r\n" * 100, io.BytesIO()
    write_part([frame(("k", 1))], parquet, WriteOptions("parquet"), None)
    bucket.write({"a": text, "b.gz": gzip.compress(text), "c": parquet.getvalue()})
    lines = [(10 * n, "one line", n + 1) for n in range(100)]
    assert read(*inputs(bucket.url), split_size=split_size) == [
        *lines * 2,
        (0, {"key": "k", "value": 1}, None),
    ]
