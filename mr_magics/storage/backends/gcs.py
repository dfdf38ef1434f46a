"""Google Cloud Storage, by its JSON API. gcsfs logs in, retries and uploads."""

from __future__ import annotations

import os
from contextlib import suppress
from datetime import datetime
from typing import Any

from mr_magics.core.errors import import_extra
from mr_magics.storage.backends.object_store import ObjectStore
from mr_magics.storage.location import Location, concurrently
from mr_magics.storage.store import CHECK_CREDENTIALS, LACKS_RIGHT, Entry, credentials_digest

_LOGIN_FILE = "~/.config/gcloud/application_default_credentials.json"
# An object that is stored with gzip as its encoding is read as it is stored, so that sizes and ranges hold.
_AS_STORED = {"auto_decompress": False, "headers": {"Accept-Encoding": "identity"}}


class GcsStore(ObjectStore):
    schemes = ("gs", "gcs")
    charges_for_unfinished = False

    def connect(self, location: Location) -> Any:
        import_extra("gcsfs", "gcs")
        from gcsfs.core import GCSFileSystem  # the package's own export also speaks gRPC, for zonal buckets

        options = {**location.options, "use_listings_cache": False}
        options["session_kwargs"] = {**_AS_STORED, **options.get("session_kwargs", {})}
        login = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS", _LOGIN_FILE)
        digest = credentials_digest(("GOOGLE_", "STORAGE_EMULATOR_HOST"), [login])
        return GCSFileSystem(**options, credentials_digest=digest)

    def explain(self, error: Exception, location: Location) -> tuple[type[OSError], str]:
        if str(error).startswith("Forbidden"):
            return PermissionError, f"{str(error).splitlines()[-1].rstrip('.')}; {LACKS_RIGHT}"
        if getattr(error, "code", None) == 401 or "refreshing credentials" in str(error):
            return (
                PermissionError,
                f"the login is missing, wrong or has expired ({error}); {CHECK_CREDENTIALS}",
            )
        return super().explain(error, location)

    def _list(
        self, fs: Any, bucket: Location, prefix: str, recursive: bool, first_only: bool = False
    ) -> list[Entry]:
        """Not `fs.ls`, which shows a folder's placeholder object as one of the folder's entries."""
        request = {"prefix": prefix, "delimiter": None if recursive else "/"}
        found: list[Entry] = []
        while True:
            page = fs.call(
                "GET", "b/{}/o", bucket.path, json_out=True, maxResults=1 if first_only else None, **request
            )
            found += (Entry(bucket / name, "directory") for name in page.get("prefixes", ()))
            found += (_entry(bucket / item["name"], item) for item in page.get("items", ()))
            if not page.get("nextPageToken") or (first_only and found):
                return found
            request["pageToken"] = page["nextPageToken"]

    def _head(self, fs: Any, location: Location) -> Entry:
        return _entry(location, fs.call("GET", "b/{}/o/{}", *location.path.split("/", 1), json_out=True))

    def read_tagged(self, location: Location, start: int, end: int) -> tuple[bytes, str]:
        with location.connected("read") as fs:
            asked = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "gzip"}
            headers, data = fs.call("GET", fs.url(location.path), headers=asked)
        return data if "Content-Range" in headers else data[start:end], headers.get("X-Goog-Generation", "")

    def _create_bucket(self, fs: Any, name: str) -> None:
        fs.mkdir(name, acl=None, default_acl=None)  # as the project's policy has it

    def _copy(self, fs: Any, source: Location, target: Location) -> None:
        fs.cp_file(source.path, target.path)

    def _delete(self, fs: Any, objects: list[Entry]) -> None:
        def delete(entry: Entry) -> None:
            with suppress(FileNotFoundError):
                fs.call("DELETE", "b/{}/o/{}", *entry.location.path.split("/", 1))

        concurrently(delete, objects)


def _entry(location: Location, item: dict[str, Any]) -> Entry:
    return Entry(
        location,
        "directory" if location.path.endswith("/") else "file",
        int(item["size"]),
        datetime.fromisoformat(item["updated"]).timestamp(),
        version=str(item["generation"]),
    )


STORES = [GcsStore()]
