"""S3 as it really answers: moto, behind a proxy that expires keys, enforces a policy, or loses bytes."""

import os
import uuid
from pathlib import Path
from urllib.parse import unquote

import pytest

import mr_magics as mr
from mr_magics.core import settings
from mr_magics.magics.hdfs.command import run_hdfs
from mr_magics.storage.listing import list_inputs
from mr_magics.storage.tree import stat
from tests.storage import servers
from tests.storage.commit.test_output import NEW, OLD, checked, race, stage, under
from tests.storage.places import new_place
from tests.storage.proxy import Proxy
from tests.storage.test_jobs import count_words


@pytest.fixture
def bucket():
    return new_place("s3")


@pytest.fixture
def proxy(bucket):
    with Proxy(servers.s3()["s3"]["endpoint_url"]) as proxy:
        settings.configure(storage_options={"s3": {**servers.s3()["s3"], "endpoint_url": proxy.url}})
        yield proxy


def refusal(status, code):
    return status, {}, f"<Error><Code>{code}</Code><Message>It is {code}</Message></Error>".encode()


def keys_named_in(request):
    """For a listing, its prefix."""
    if "delete" in request.query:
        return [key.partition("</Key>")[0] for key in request.body.decode().split("<Key>")[1:]]
    paths = [request.path, unquote(request.headers.get("x-amz-copy-source", request.path))]
    return [request.query.get("prefix") or path.lstrip("/").partition("/")[2] for path in paths]


@pytest.mark.parametrize("kept_in", ["environment", "file"])
def test_expired_keys_are_named_and_renewed_ones_work(bucket, proxy, monkeypatch, kept_in):
    def log_in(key):
        if kept_in == "environment":
            monkeypatch.setenv("AWS_ACCESS_KEY_ID", key)
            monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test-secret")
        Path("keys").write_text(f"[default]\naws_access_key_id={key}\naws_secret_access_key=test-secret\n")

    bucket.write({"f": b"fig\n"})
    monkeypatch.delenv("AWS_ACCESS_KEY_ID", raising=False)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.path.abspath("keys"))
    settings.configure(storage_options={"s3": {"endpoint_url": proxy.url}})
    log_in("OLD")
    assert count_words(bucket / "f").run().df.values.tolist() == [["fig", 1]]
    proxy.rule = lambda request: "=OLD/" in request.headers["Authorization"] and refusal(400, "ExpiredToken")
    with pytest.raises(PermissionError, match=r"/f: cannot look it up: the keys have expired \(ExpiredToken"):
        count_words(bucket / "f").run()
    log_in("NEW")
    assert count_words(bucket / "f").run().df.values.tolist() == [["fig", 1]]


@pytest.mark.parametrize("region", ["us-east-1", "eu-west-1"])
def test_mkdir_creates_a_bucket_in_any_region(region):
    options, url = servers.s3()["s3"], f"s3://{uuid.uuid4().hex}"
    settings.configure(storage_options={"s3": {**options, "client_kwargs": {"region_name": region}}})
    run_hdfs(["mkdir", f"{url}/a"])
    assert list(run_hdfs(["ls", url]).path) == [f"{url}/a"]


def test_rights_to_the_output_folder_alone_are_enough(bucket, proxy):
    allowed = bucket.at("out").path.partition("/")[2] + "/"
    proxy.rule = lambda request: (
        not all(key.startswith(allowed) for key in keys_named_in(request)) and refusal(403, "AccessDenied")
    )
    for words in ("old older", "fig"):
        count_words_of(words).to(bucket / "out", overwrite=words == "fig")
    assert mr.read(bucket / "out", "word, n:long").values.tolist() == [["fig", 1]]
    proxy.rule = lambda request: None
    assert [name for name in bucket.files() if "schema" not in name] == ["out/_SUCCESS", "out/part-00000"]


def count_words_of(line):
    Path("in.txt").write_text(line)
    return count_words("in.txt")


@pytest.mark.parametrize("lacking", ["PUT", "DELETE"])
def test_a_missing_right_is_found_before_the_work(bucket, proxy, lacking):
    proxy.rule = lambda request: request.method == lacking and refusal(403, "AccessDenied")
    with pytest.raises(
        PermissionError, match=r"/out cannot be written: .*cannot (write|delete): .*lack that"
    ):
        checked(bucket.at("out")).begin()
    assert bucket.files() == {}


def test_input_that_may_be_listed_but_not_read_is_refused_before_the_work(bucket, proxy):
    bucket.write({"in/f": b"x"})
    proxy.rule = lambda request: request.path.endswith("in/f") and refusal(403, "AccessDenied")
    for name in ("in", "in/f"):
        with pytest.raises(PermissionError, match="in/f: cannot read: It is AccessDenied"):
            list_inputs(bucket / name, settings.current())


def test_a_look_alike_without_conditions_or_bulk_deletes_still_has_one_winner(bucket, proxy):
    bucket.write(under("out", OLD))
    proxy.rule = lambda request: (
        ("If-None-Match" in request.headers or "delete" in request.query) and refusal(501, "NotImplemented")
    )
    winner = race(bucket, overwrite=True)
    assert bucket.files() == under("out", {**NEW, "part-00000": winner})
    with pytest.raises(FileExistsError):
        bucket.at("out/_SUCCESS").write(b"again", "xb")


def test_bytes_that_a_store_drops_cost_no_data(bucket, proxy):
    def drop_a_byte(request):
        if request.method == "PUT" and request.path.endswith(doomed):
            for name in ("x-amz-copy-source", "x-amz-checksum-crc32", "x-amz-sdk-checksum-algorithm"):
                del request.headers[name]
            request.body = b"?"

    bucket.write({**under("out", OLD), "source": b"precious"})
    before, proxy.rule = bucket.files(), drop_a_byte
    Path("f").write_text("precious")
    doomed = "/moved"
    for move in (["moveFromLocal", "f"], ["mv", bucket / "source"]):
        with pytest.raises(OSError, match="moved: cannot write: the store kept 1 of 8 bytes"):
            run_hdfs([*move, bucket / "moved"])
    for doomed in ("/old/part-00001", "/out/part-00007"):  # noqa: B007
        output = checked(bucket.at("out"), overwrite=True)
        with pytest.raises(OSError, match="the store kept 1 of"):
            output.commit({"part-00007": stage(output)["part-00000"]})
    assert (bucket.files(), Path("f").read_text(), stat(bucket.at("moved"))) == (before, "precious", None)
