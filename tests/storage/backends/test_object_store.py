"""What S3, Azure and Google Cloud Storage share."""

import gzip
import json
import uuid
from pathlib import Path

import pytest

import mr_magics as mr
from mr_magics.core import settings
from mr_magics.magics.hdfs.command import run_hdfs
from mr_magics.storage.listing import list_inputs
from tests.storage import servers
from tests.storage.places import new_place
from tests.storage.proxy import Proxy


@pytest.mark.parametrize("kind", ["s3", "azure", "gcs"])
def test_only_mkdir_creates_a_bucket(kind):
    mistyped = new_place(kind).url.replace("//data", f"//dta{uuid.uuid4().hex}")
    Path("f").write_text("x")
    job = mr.from_("f").map_reduce(mapper=lambda key, line: [(line, 1)])
    for write in (
        lambda: job.to(mistyped),
        lambda: run_hdfs(["put", "f", mistyped]),
        lambda: run_hdfs(["touchz", mistyped]),
        lambda: (mr.configure(scratch=mistyped), job.run()),
    ):
        with pytest.raises(FileNotFoundError, match=r"there is no (bucket|container) 'dta.*%hdfs mkdir"):
            write()
    assert not run_hdfs(["test", "-e", mistyped.rpartition("/")[0]])
    run_hdfs(["mkdir", mistyped])
    assert run_hdfs(["test", "-d", mistyped])


@pytest.mark.parametrize("kind", ["s3", "gcs"])
def test_a_consoles_placeholder_is_a_folder_and_no_entry_of_it(kind):
    place = new_place(kind)
    for key in ("d/", "d/empty/", "d/sub/", "d/sub/f"):
        place.at().fs.pipe_file(f"{place.at().path}/{key}", b"" if key.endswith("/") else b"x")
    listing = run_hdfs(["ls", "-R", place / "d"])
    assert [(path.removeprefix(place / ""), kind) for path, kind in listing[["path", "type"]].values] == [
        ("d/empty", "directory"),
        ("d/sub", "directory"),
        ("d/sub/f", "file"),
    ]
    assert [file.name for file in list_inputs(place / "d", settings.current())] == [place / "d/sub/f"]
    run_hdfs(["rm", "-r", place / "d"])
    assert place.names() == []


def test_googles_pages_encodings_and_refusals():
    """The emulator has none of them."""

    def like_google(request):
        if "forbidden" in request.path:
            return 403, {}, b'{"error": {"message": "ada does not have storage.objects.get access."}}'
        if request.query.get("prefix") == "pages/":
            page = int(request.query.get("pageToken", 0))
            item = {
                "name": f"pages/{page}",
                "size": "1",
                "updated": "2026-01-01T00:00:00Z",
                "generation": "1",
            }
            return (
                200,
                {},
                json.dumps({"items": [item], "nextPageToken": page < 2 and str(page + 1)}).encode(),
            )
        if request.query.get("alt") == "media" and "gzip" in request.headers["Accept-Encoding"]:
            return 206, {"Content-Encoding": "gzip", "Content-Range": "bytes 2-8/99"}, packed[2:9]
        return None

    place, packed, options = new_place("gcs"), gzip.compress(b"fig\n"), servers.gcs()["gs"]
    place.write({"packed": packed})
    with Proxy(options["endpoint_url"], like_google) as proxy:
        settings.configure(storage_options={"gs": {**options, "endpoint_url": proxy.url}})
        assert list(run_hdfs(["ls", "gs://data/pages"]).path) == [f"gs://data/pages/{n}" for n in range(3)]
        assert place.at("packed").read_range(2, 9) == packed[2:9]
        with pytest.raises(PermissionError, match=r"forbidden: cannot read: ada does not have storage\.obj"):
            place.at("forbidden").read_range(0, 1)
