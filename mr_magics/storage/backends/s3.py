"""S3 and its look-alikes. An empty folder is a key that ends in a slash, as in Hadoop's S3A."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from fsspec.asyn import sync

from mr_magics.storage.location import Location
from mr_magics.storage.store import Entry, Kind, ObjectStore

_MOST_KEYS = 1000  # in one request


class S3Store(ObjectStore):
    def _list(self, fs: Any, bucket: Location, prefix: str, recursive: bool) -> list[Entry]:
        request = {"Bucket": bucket.path, "Prefix": prefix, **({} if recursive else {"Delimiter": "/"})}
        found = []
        while True:
            page = fs.call_s3("list_objects_v2", **request, **fs.req_kw)
            for item in [*page.get("CommonPrefixes", ()), *page.get("Contents", ())]:
                location = replace(bucket, path=f"{bucket.path}/{item.get('Key') or item['Prefix']}")
                found.append(_entry(location, location.path.endswith("/"), item.get("Size", 0), item))
            if not page.get("IsTruncated"):
                return found
            request["ContinuationToken"] = page["NextContinuationToken"]

    def _stat(self, fs: Any, location: Location) -> Entry:
        info = fs.info(location.path)
        return _entry(location, info["type"] == "directory", info["size"], info)

    def read_tagged(self, location: Location, start: int, end: int) -> tuple[bytes, str]:
        with location.connected() as fs:
            data, etag = sync(fs.loop, fs.range_and_etag, location.path, start, end)
        return data, _tag(etag)

    def _mark_folder(self, fs: Any, folder: Location) -> None:
        fs.pipe_file(f"{folder.path}/", b"")

    def _copy(self, fs: Any, source: Location, target: Location) -> None:
        fs.cp_file(source.path, target.path)

    def _delete(self, fs: Any, objects: list[Entry]) -> None:
        """Not `fs.rm`, which reads names as globs and ignores keys that were refused."""
        for start in range(0, len(objects), _MOST_KEYS):
            paths = [entry.location.path.split("/", 1) for entry in objects[start : start + _MOST_KEYS]]
            keys = {"Objects": [{"Key": key} for _, key in paths], "Quiet": True}
            if refused := fs.call_s3("delete_objects", Bucket=paths[0][0], Delete=keys).get("Errors"):
                raise OSError(f"{refused[0]['Key']} was not deleted: {refused[0]['Message']}")


def _entry(location: Location, is_folder: bool, size: int, item: dict[str, Any]) -> Entry:
    modified = item["LastModified"].timestamp() if item.get("LastModified") else None
    kind: Kind = "directory" if is_folder else "file"
    return Entry(location, kind, size, modified, version=_tag(item.get("ETag", "")))


def _tag(etag: str) -> str:
    """Look-alikes do not quote it alike in a listing and in a header."""
    return etag.removeprefix("W/").strip('"')
