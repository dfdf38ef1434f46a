"""`hdfs://` through pyarrow, whose local file system stands in for libhdfs."""

import pytest

from tests.storage.backends import test_conformance
from tests.storage.commit import test_output
from tests.storage.places import Place


@pytest.mark.parametrize(
    "check",
    [
        test_conformance.test_ranges,
        test_conformance.test_globs,
        test_conformance.test_odd_names_are_taken_literally,
        test_conformance.test_a_writer_replaces_only_when_asked,
        test_output.test_commit_publishes_the_parts_and_nothing_else,
        test_output.test_overwrite_replaces_only_after_success,
        test_output.test_a_foreign_file_is_never_replaced,
    ],
)
def test_conformance(check, tmp_path, monkeypatch):
    arrow = pytest.importorskip("pyarrow.fs")
    monkeypatch.setattr(arrow, "HadoopFileSystem", lambda **options: arrow.LocalFileSystem())
    check(Place(f"hdfs://127.0.0.1{tmp_path.as_posix()}"))
