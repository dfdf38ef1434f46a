"""S3 and its look-alikes."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from mr_magics.core.errors import import_extra
from mr_magics.storage.backends.fsspec_internals import s3_class, s3_error_code
from mr_magics.storage.backends.object_store import ObjectStore
from mr_magics.storage.location import Location, concurrently
from mr_magics.storage.store import LACKS_RIGHT, RENEW_CREDENTIALS, Entry, Url, credentials_digest, first_line

_MOST_KEYS = 1000  # in one request
_WITH_SECRET = re.compile(r"([^/:@]+:[^@]+@[^/]*)(.*)")  # it may hold a slash
_EXPIRED = ("ExpiredToken", "TokenRefreshRequired", "RequestExpired")
_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}


class S3Store(ObjectStore):
    schemes = ("s3", "s3a", "s3n")

    def split(self, scheme: str, rest: str) -> Url:
        found = _WITH_SECRET.match(rest)
        return Url(scheme, found[1], found[2]) if found else super().split(scheme, rest)

    def locate(self, url: Url, storage_options: Mapping[str, Any]) -> Location:
        login, _, bucket = url.authority.rpartition("@")
        location = super().locate(url._replace(authority=bucket), storage_options)
        if not login:
            return location
        key, _, secret = login.partition(":")
        return replace(location, options={**location.options, "key": unquote(key), "secret": unquote(secret)})

    def connect(self, location: Location) -> Any:
        import_extra("s3fs", "s3")
        digest = credentials_digest(("AWS_",), (os.environ.get(*file) for file in _FILES.items()))
        return s3_class()(**{**location.options, "use_listings_cache": False}, credentials_digest=digest)

    def explain(self, error: Exception, location: Location) -> tuple[type[OSError], str]:
        code = s3_error_code(error)
        if code in _EXPIRED:
            return PermissionError, f"the keys have expired ({code}); {RENEW_CREDENTIALS}"
        if code == "InvalidToken":
            error = PermissionError(first_line(error))
        if code == "NoSuchBucket":
            return FileNotFoundError, self.no_such_root(location)
        if code == "AccessDenied":
            return PermissionError, f"{first_line(error)}; {LACKS_RIGHT}"
        return super().explain(error, location)

    def _list(
        self, fs: Any, bucket: Location, prefix: str, recursive: bool, first_only: bool = False
    ) -> list[Entry]:
        request = {"Bucket": bucket.path, "Prefix": prefix, **fs.req_kw}
        request |= {"MaxKeys": 1} if first_only else {} if recursive else {"Delimiter": "/"}
        found = []
        while True:
            page = fs.call_s3("list_objects_v2", **request)
            for item in [*page.get("CommonPrefixes", ()), *page.get("Contents", ())]:
                location = bucket / (item.get("Key") or item["Prefix"])
                found.append(_entry(location, item.get("Size", 0), item))
            if not page.get("IsTruncated") or (first_only and found):
                return found
            request["ContinuationToken"] = page["NextContinuationToken"]

    def _head(self, fs: Any, location: Location) -> Entry:
        try:
            answer = fs.call_s3("head_object", **_naming(fs, location))
        except OSError as error:
            if s3_error_code(error) == "400":  # the answer to a HEAD has no body; a listing's will say why
                raise PermissionError(first_line(error)) from None
            raise
        return _entry(location, answer["ContentLength"], answer)

    def read_tagged(self, location: Location, start: int, end: int) -> tuple[bytes, str]:
        from fsspec.asyn import sync

        with location.connected("read") as fs:
            data, etag = sync(
                fs.loop, fs.get_object, **_naming(fs, location), Range=f"bytes={start}-{end - 1}"
            )
        return data, _tag(etag)

    def _create_bucket(self, fs: Any, name: str) -> None:
        """AWS wants the region named, unless it is the first one."""
        region = fs.s3.meta.region_name
        is_named = region not in (None, "us-east-1", "aws-global")
        where = {"CreateBucketConfiguration": {"LocationConstraint": region}} if is_named else {}
        fs.call_s3("create_bucket", Bucket=name, **where)

    def _copy(self, fs: Any, source: Location, target: Location) -> None:
        fs.cp_file(source.path, target.path)

    def _delete(self, fs: Any, objects: list[Entry]) -> None:
        """Not `fs.rm`, which reads names as globs and ignores keys that were refused."""
        for start in range(0, len(objects), _MOST_KEYS):
            paths = [entry.location.path.split("/", 1) for entry in objects[start : start + _MOST_KEYS]]
            if len(paths) == 1 or not _deleted_together(fs, paths):
                concurrently(lambda path: fs.call_s3("delete_object", Bucket=path[0], Key=path[1]), paths)


def _deleted_together(fs: Any, paths: list[list[str]]) -> bool:
    """False if the store has no such request."""
    keys = {"Objects": [{"Key": key} for _, key in paths], "Quiet": True}
    try:
        refused = fs.call_s3("delete_objects", Bucket=paths[0][0], Delete=keys).get("Errors")
    except OSError as error:
        if error.errno != errno.ENOSYS:
            raise
        return False
    if refused:
        kind = PermissionError if refused[0].get("Code") == "AccessDenied" else OSError
        raise kind(f"{refused[0]['Key']} was not deleted: {refused[0]['Message']}")
    return True


def _naming(fs: Any, location: Location) -> dict[str, str]:
    bucket, key, version = fs.split_path(location.path)
    return {"Bucket": bucket, "Key": key, **fs.req_kw, **({"VersionId": version} if version else {})}


def _entry(location: Location, size: int, item: dict[str, Any]) -> Entry:
    modified = item["LastModified"].timestamp() if item.get("LastModified") else None
    is_folder = location.path.endswith("/")
    return Entry(
        location, "directory" if is_folder else "file", size, modified, version=_tag(item.get("ETag", ""))
    )


def _tag(etag: str) -> str:
    """Look-alikes do not quote it alike in a listing and in a header."""
    return etag.removeprefix("W/").strip('"')


STORES = [S3Store()]
