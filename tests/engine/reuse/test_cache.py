"""The folder of kept work: damage, its bound, a full disk, and other kernels."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mr_magics as mr
from mr_magics import history
from mr_magics.core import settings
from mr_magics.engine.reuse.cache import Cache
from tests.engine.reuse.jobs import answer, count_words, reused, write_files


def flip_bits(path):
    path.write_bytes(bytes(byte ^ (place % 97 == 50) for place, byte in enumerate(path.read_bytes())))


@pytest.mark.parametrize("which", ["files/*", "index*"])
def test_what_is_damaged_or_missing_is_computed_again(which, cache):
    size = write_files(2)
    expected = answer(count_words().run())
    mr.configure(attempts=1)
    for damage in (Path.unlink, lambda path: os.truncate(path, 40), flip_bits):
        for path in cache.folder.glob(which):
            damage(path)
        job = count_words().run()
        assert answer(job) == expected and reused(job) < size
        assert reused(count_words().run()) == size


def test_a_result_outlives_the_cache(cache):
    write_files(1)
    job = count_words().run() and count_words().run()
    shutil.rmtree(cache.folder)
    assert reused(job) and job.df["value"].tolist() == [20, 20, 20]


def test_a_folder_that_others_can_write_to_is_not_used(cache):
    write_files(1)
    count_words().run()
    cache.folder.chmod(0o777)
    try:
        assert reused(count_words().run()) == 0
    finally:
        cache.folder.chmod(0o700)


def test_it_keeps_within_its_size_and_drops_the_least_recently_used(cache):
    def run(name):
        return reused(mr.from_(name).run())

    for name in "abcd":
        Path(name).write_text(f"{name * 99}\n" * (5000 if name == "d" else 1000))
    mr.configure(cache_size="300kB")
    assert [bool(run(name)) for name in "abacadab"] == [False, False, True, False, True, False, True, False]
    assert 200_000 < sum(path.stat().st_size for path in cache.folder.rglob("*") if path.is_file()) <= 300_000


def test_by_default_it_takes_a_tenth_of_the_free_disk(cache, monkeypatch):
    for free, expected in [(10**9, 10**8), (10**13, 20 * 10**9)]:
        monkeypatch.setattr(
            shutil, "disk_usage", lambda path, free=free: shutil._ntuple_diskusage(0, 0, free)
        )
        assert cache.limit() == expected


ON_A_SMALL_DISK = """
import mr_magics as mr
for name, megabytes in [("small", 6), ("large", 16)]:
    with open(name, "w") as file:
        file.write((name * 200 + "\\n") * 1000 * megabytes)
mr.configure(reuse="auto", scratch="disk", cache_size="1GB", workers=1)
mr.from_("small").run()
assert mr.from_("small").run().counters["Bytes reused"]
mr.from_records([1]).run(reuse=False)  # no job holds that result any more
job = mr.from_("large").run()
assert job.snapshot.rows == 16_000 and "after the cache gave way" in str(job.steps)
"""


def test_it_lies_on_the_disk_of_scratch_and_yields_when_that_is_full():
    Path("disk").mkdir()
    mounted = [
        "unshare",
        "--mount",
        "--map-root-user",
        "sh",
        "-c",
        'mount -t tmpfs -o size=20m none disk && "$@"',
        "-",
    ]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("no small disk can be mounted here")
    done = subprocess.run([*mounted, sys.executable, "-c", ON_A_SMALL_DISK], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


ANOTHER_KERNEL = """
import mr_magics as mr
from tests.engine.reuse.jobs import count_words

def bad(key, line):
    yield int(line), 1

mr.configure(reuse="auto", workers=1)
print(count_words().run("shared").counters["Bytes reused"], flush=True)
mr.from_records(["1", "x"]).map_reduce(mapper=bad, skip_bad_records=1).run("skips")
mr.from_records([1]).run("not kept", reuse=False)
count_words("more").run("side by side")
"""


def test_kernels_share_it_and_each_others_results():
    size, more = write_files(3), write_files(9, folder="more")
    ours = count_words().run()
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    with subprocess.Popen(
        [sys.executable, "-c", ANOTHER_KERNEL], env=environment, stdout=subprocess.PIPE
    ) as other:
        assert int(other.stdout.readline()) == size
        mine = count_words("more").run()
    assert other.returncode == 0 and mr.job(ours.id) is ours
    assert answer(mr.job("shared")) == answer(ours) and answer(mr.job("side by side")) == answer(mine)
    assert reused(count_words("more").run()) == more
    past = mr.job(next(entry.id for entry in history.entries() if entry.name == "skips"))
    assert past.bad_records["record"].tolist() == ["x"] and past.so_far() is None
    assert mr.from_(past).run().df.equals(past.df)
    with pytest.raises(ValueError, match="is not kept; run the job again"):
        mr.job("not kept").head()
    with pytest.raises(ValueError, match="no job has the id or name 'nothing'"):
        mr.job("nothing")
    Cache(settings.current()).clear()
    assert mr.job("shared").state == "succeeded" and len(past.head()) == 1
