"""Whole jobs on every store."""

import time
import traceback
from collections import Counter
from pathlib import Path

import pytest

import mr_magics as mr
from mr_magics.core.settings import state_folder
from mr_magics.storage.commit.contents import SCHEMA
from tests.storage import servers
from tests.storage.places import Place, new_place

BOOKS = {"in/a b#1.txt": b"fig pear\nfig\n" * 40, "in/deep/c.txt": b"plum fig\n", "in/empty": b""}


def words(key, line):
    for word in line.split():
        yield word, 1


def total(word, counts):
    yield word, sum(counts)


def count_words(*inputs, **options):
    return mr.from_(*inputs, **options).map_reduce(mapper=words, reducer=total)


def counted(*contents):
    counts = Counter(word for content in contents for word in content.split())
    return b"".join(b"%s\t%d\n" % pair for pair in sorted(counts.items()))


def data_in(place, folder=""):
    return {name: content for name, content in place.files(folder).items() if not name.endswith(SCHEMA)}


def test_input_scratch_and_output(place):
    place.write(BOOKS)
    mr.configure(default_fs=place.url, scratch=place / "scratch")
    job = count_words("/in", split_size=200).to("/out")
    assert data_in(place, "out") == {"part-00000": counted(*BOOKS.values()), "_SUCCESS": b""}
    assert mr.read("/out", "word, count:long").values.tolist() == job.df.values.tolist()
    assert place.names() == ["in", "out", "scratch"]


def test_from_two_azure_accounts_into_a_third():
    first, second, third = (new_place("azure", account=account) for account in servers.AZURE_KEYS)
    first.write({"in/f": b"fig pear\n"})
    second.write({"in/f": b"fig plum\n"})
    inputs = (first / "in").replace("wasb:", "asv:"), (second / "in").replace("wasb:", "abfss:")
    count_words(*inputs).to(third / "out")
    assert data_in(third) == {"out/part-00000": b"fig\t2\npear\t1\nplum\t1\n", "out/_SUCCESS": b""}


def test_a_file_that_another_client_rewrote_is_read_anew(remote):
    remote.write({"f": b"old\n"})
    pipeline, file = count_words(remote.url), remote.at("f")
    assert pipeline.run().df.values.tolist() == [["old", 1]]
    other = type(file.fs)(**file.options, skip_instance_cache=True)
    for word in ("new", "longer"):
        other.pipe_file(file.path, f"{word}\n".encode())
        assert pipeline.run().df.values.tolist() == [[word, 1]]


@pytest.mark.parametrize("output", ["d", "d/../d", "link", ".", ""])
def test_overwrite_never_takes_the_input(tmp_path, output):
    disk = Place(str(tmp_path))
    disk.write({"d/part-00000": b"fig\n"})
    Path("link").symlink_to("d")
    with pytest.raises(ValueError, match=r"holds the job's input|path is empty"):
        count_words("d").to(output, overwrite=True)
    assert disk.files() == {"d/part-00000": b"fig\n"}


def test_a_failed_overwrite_keeps_the_old_output(place):
    def fails_late(key, line):
        yield line, 1 / ("plum" not in line)

    place.write({**BOOKS, "out/part-00000": b"old\n", "out/part-00001": b"older\n", "out/_SUCCESS": b""})
    before = place.files()
    with pytest.raises(mr.JobFailed):
        mr.from_(place / "in", split_size=200).map_reduce(mapper=fails_late).to(place / "out", overwrite=True)
    assert place.files() == before


def test_of_two_jobs_for_one_folder_one_wins(place, tmp_path):
    gate = tmp_path / "gate"

    def waits(key, word):
        while not gate.exists():
            time.sleep(0.01)
        yield word, 1

    jobs, refusals = {}, []
    try:
        for word in ("one", "two"):
            jobs[word] = mr.from_records([word]).map_reduce(mapper=waits).to(place / "out", wait=False)
    except FileExistsError as error:
        refusals.append(str(error))
    finally:
        gate.touch()
    for job in jobs.values():
        try:
            job.wait()
        except mr.JobFailed as error:
            refusals.append(str(error))
    (winner,) = [word for word, job in jobs.items() if job.state == "succeeded"]
    assert len(refusals) == 1 and "another job" in refusals[0]
    assert data_in(place) == {"out/part-00000": f"{winner}\t1\n".encode(), "out/_SUCCESS": b""}


def test_no_secret_shows_in_an_error_the_log_or_the_history(capsys):
    bucket, secrets = new_place("s3"), (servers.S3_SECRET, servers.AZURE_KEYS["first"])
    container = new_place("azure")
    bucket.write({"f": b"x\n"})

    def careless(key, line):
        print(secrets)
        raise RuntimeError(f"cannot log in with {secrets}")

    url = (bucket / "f").replace("s3://", f"s3://test-key-id:{servers.S3_SECRET}@")
    with pytest.raises(mr.JobFailed, match=r"cannot log in with \('\*\*\*'") as caught:
        mr.from_(url).map_reduce(mapper=careless).to(container / "out")
    job = caught.value.job
    shown = [*traceback.format_exception(caught.value), job.log, repr(job), *capsys.readouterr()]
    saved = [file.read_bytes().decode("latin-1") for file in state_folder().glob("*") if file.is_file()]
    assert "***" in job.log
    assert not [secret for secret in secrets if secret in "".join([*shown, *saved])]
