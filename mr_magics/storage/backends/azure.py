"""Azure Blob Storage. An empty folder is a blob marked `hdi_isfolder`, as in Hadoop's WASB."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from itertools import groupby
from typing import Any, TypeVar

from mr_magics.core.errors import UsageError, import_extra
from mr_magics.storage.backends.fsspec_internals import azure_class
from mr_magics.storage.backends.object_store import ObjectStore
from mr_magics.storage.location import Location, concurrently
from mr_magics.storage.store import LACKS_RIGHT, RENEW_CREDENTIALS, Entry, Url, credentials_digest, first_line

Answer = TypeVar("Answer")

_FOLDER_MARKS = ("hdi_isfolder", "Hdi_isfolder", "is_directory")
_POLL_SECONDS = 0.2
_SIGNATURE = re.compile(r"\?((?:[\w-]+=[^&]*&)*sig=.*)")
_ACCOUNT = re.compile(r"AccountName=([^;]+)|BlobEndpoint=https://(\w+)\.blob\.core\.", re.IGNORECASE)
_LOGINS = ("account_key", "sas_token", "credential", "client_id", "anon")
_PRINCIPAL = ("tenant_id", "client_id", "client_secret")
_EXPIRED = re.compile(r"expired|Signed expiry time|not valid in the specified time frame")


class AzureStore(ObjectStore):
    schemes = ("abfs", "abfss", "wasb", "wasbs", "asv", "asvs", "az", "azure")
    root_noun = "container"

    def split(self, scheme: str, rest: str) -> Url:
        """A signature goes with the path, also where it follows the account at once."""
        url, signature = super().split(scheme, _SIGNATURE.sub("", rest)), _SIGNATURE.search(rest)
        return url._replace(path=url.path + signature[0]) if signature else url

    def without_credentials(self, url: Url) -> Url:
        return super().without_credentials(url._replace(path=_SIGNATURE.sub("", url.path)))

    def locate(self, url: Url, storage_options: Mapping[str, Any]) -> Location:
        container, _, host = url.authority.partition("@")
        if not container or ":" in container:
            raise UsageError("an Azure URL looks like abfs://CONTAINER@ACCOUNT/path")
        account, _, domain = host.lower().partition(".")
        hosts = [account, f"{account}.blob.core.windows.net", f"{account}.dfs.core.windows.net", host]
        names = [*hosts, *(f"{container}@{one}" for one in hosts)] if account else [container]
        options = self.options_for(names, storage_options)
        if signature := _SIGNATURE.search(url.path):
            options["sas_token"] = signature[1]
        if account:
            _keep_to(account, options)
        if domain and not domain.endswith("core.windows.net"):
            options.setdefault("account_host", host.replace(".dfs.", ".blob."))
        account = _account_of(options) or ("" if options.get("connection_string") else _inherited_account())
        path = container + self.without_credentials(url).normal_path.rstrip("/")
        return Location(path, "abfs", options, account, self)

    def url(self, location: Location) -> str:
        container, _, blob = location.path.partition("/")
        return f"abfs://{container}@{location.server}/{blob}" if location.server else super().url(location)

    def connect(self, location: Location) -> Any:
        import_extra("adlfs", "azure")
        options = {**location.options, "use_listings_cache": False}
        if not (location.server or options.get("connection_string") or _inherited("connection_string")):
            raise UsageError("name the Azure account: abfs://CONTAINER@ACCOUNT/path")
        reached = _account_of({"connection_string": _inherited("connection_string")})
        if reached not in ("", location.server) and not any(
            map(options.get, ("connection_string", *_LOGINS))
        ):
            principal = {
                name: _inherited(name) or os.environ.get(f"AZURE_{name.upper()}") for name in _PRINCIPAL
            }
            if not all(principal.values()):
                raise UsageError(
                    f"AZURE_STORAGE_CONNECTION_STRING is for the account {reached!r}; give the credentials "
                    f"of {location.server!r} too: storage_options={{{location.server!r}: {{...}}}}"
                )
            options |= principal
        return azure_class()(**options, credentials_digest=credentials_digest(("AZURE_",)))

    def explain(self, error: Exception, location: Location) -> tuple[type[OSError], str]:
        while not hasattr(error, "error_code") and isinstance(error.__cause__, Exception):
            if isinstance(error, FileExistsError):
                break
            error = error.__cause__  # adlfs wraps the SDK's errors
        code = str(getattr(getattr(error, "error_code", ""), "value", getattr(error, "error_code", "")))
        if code == "ContainerNotFound":
            return FileNotFoundError, self.no_such_root(location)
        if getattr(error, "status_code", None) in (401, 403) and _EXPIRED.search(str(error)):
            return PermissionError, f"the signature or token has expired; {RENEW_CREDENTIALS}"
        if code.startswith("Authorization") and code.endswith("Mismatch"):
            return PermissionError, f"{first_line(error)}; {LACKS_RIGHT}"
        return super().explain(error, location)

    def _list(
        self, fs: Any, bucket: Location, prefix: str, recursive: bool, first_only: bool = False
    ) -> list[Entry]:
        """Not `fs.ls`, which also walks every folder whose name starts with this one's."""

        async def fetch() -> list[Entry]:
            container = fs.service_client.get_container_client(bucket.path)
            pages = container.list_blobs if recursive else container.walk_blobs
            size, found = 1 if first_only else None, []
            async for blob in pages(name_starts_with=prefix, include=["metadata"], results_per_page=size):
                found.append(_entry(bucket / blob.name, blob))
                if first_only:
                    break
            return found

        return _wait(fs, fetch)

    def _head(self, fs: Any, location: Location) -> Entry:
        return _entry(location, _wait(fs, _blob(fs, location).get_blob_properties))

    def read_tagged(self, location: Location, start: int, end: int) -> tuple[bytes, str]:
        async def fetch() -> tuple[bytes, str]:
            download = await _blob(fs, location).download_blob(
                start, end - start, max_concurrency=fs.max_concurrency
            )
            blob = download.properties
            return await download.readall(), "" if _may_grow(blob) else _version(blob)

        with location.connected("read") as fs:
            return _wait(fs, fetch)

    def _create_bucket(self, fs: Any, name: str) -> None:
        _wait(fs, lambda: fs.service_client.create_container(name))

    def _mark_folder(self, fs: Any, folder: Location) -> None:
        with suppress(FileExistsError):
            fs.open(folder.path, "xb", metadata={"hdi_isfolder": "true"}).close()

    def _copy(self, fs: Any, source: Location, target: Location) -> None:
        """Not `fs.cp_file`, which returns while the copy is still pending."""

        async def copy() -> str:
            new = _blob(fs, target)
            status = (await new.start_copy_from_url(_blob(fs, source).url))["copy_status"]
            while status == "pending":
                await asyncio.sleep(_POLL_SECONDS)
                status = (await new.get_blob_properties()).copy.status
            return str(status)

        if (status := _wait(fs, copy)) != "success":
            raise OSError(f"the copy ended as {status!r}")

    def _delete(self, fs: Any, objects: list[Entry]) -> None:
        """The deepest first: an account with real folders deletes only empty ones."""

        def delete(path: str) -> None:
            with suppress(FileNotFoundError):
                fs.rm_file(path)

        paths = sorted((entry.location.path for entry in objects), key=_depth, reverse=True)
        for _, level in groupby(paths, _depth):
            concurrently(delete, level)

    def _stored(self, entry: Entry) -> list[Entry]:
        """A folder's own marker lies beside its prefix, not under it."""
        return [*super()._stored(entry), entry] if entry.is_folder else [entry]


def _keep_to(account: str, options: dict[str, Any]) -> None:
    """One account's credentials never stand in for another's."""
    is_foreign = _account_of({"connection_string": options.get("connection_string")}) not in ("", account)
    if is_foreign and any(map(options.get, _LOGINS)):
        del options["connection_string"]
    if (configured := _account_of(options)) not in ("", account):
        raise UsageError(
            f"the storage_options that apply to the account {account!r} are for the account "
            f"{configured!r}; give each account its own: storage_options={{{account!r}: {{...}}}}"
        )
    options["account_name"] = account


def _account_of(options: Mapping[str, Any]) -> str:
    named = _ACCOUNT.search(str(options.get("connection_string")))
    return str((named[1] or named[2]) if named else options.get("account_name") or "").lower()


def _inherited(option: str) -> str | None:
    return os.environ.get(f"AZURE_STORAGE_{option.upper()}")


def _inherited_account() -> str:
    return _account_of({name: _inherited(name) for name in ("connection_string", "account_name")})


def _wait(fs: Any, request: Callable[[], Awaitable[Answer]]) -> Answer:
    from fsspec.asyn import sync

    answer: Answer = sync(fs.loop, request)
    return answer


def _blob(fs: Any, location: Location) -> Any:
    return fs.service_client.get_blob_client(*location.path.split("/", 1))


def _depth(path: str) -> int:
    return path.count("/")


def _may_grow(blob: Any) -> bool:
    return bool(blob.get("blob_type") == "AppendBlob")


def _version(blob: Any) -> str:
    """Each append changes an ETag."""
    return str(blob.get("creation_time") or "") if _may_grow(blob) else (blob.get("etag") or "").strip('"')


def _entry(location: Location, blob: Any) -> Entry:
    metadata, size, modified = blob.get("metadata") or {}, blob.get("size"), blob.get("last_modified")
    is_folder = size is None or location.path.endswith("/") or "true" in map(metadata.get, _FOLDER_MARKS)
    return Entry(
        location,
        "directory" if is_folder else "file",
        size or 0,
        modified.timestamp() if modified else None,
        version=_version(blob),
        may_grow=_may_grow(blob),
    )


STORES = [AzureStore()]
