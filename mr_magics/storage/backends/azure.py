"""Azure Blob Storage. An empty folder is a blob marked `hdi_isfolder`, as in Hadoop's WASB."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any

from fsspec.asyn import sync

from mr_magics.storage.location import Location, concurrently
from mr_magics.storage.store import Entry, ObjectStore

_FOLDER_MARKS = ("hdi_isfolder", "Hdi_isfolder", "is_directory")
_POLL_SECONDS = 0.2


class AzureStore(ObjectStore):
    def _list(self, fs: Any, bucket: Location, prefix: str, recursive: bool) -> list[Entry]:
        """Not `fs.ls`, which also walks every folder whose name starts with this one's."""

        async def fetch() -> list[Any]:
            container = fs.service_client.get_container_client(bucket.path)
            pages = container.list_blobs if recursive else container.walk_blobs
            return [blob async for blob in pages(name_starts_with=prefix, include=["metadata"])]

        blobs = sync(fs.loop, fetch)
        return [_entry(replace(bucket, path=f"{bucket.path}/{blob.name}"), blob) for blob in blobs]

    def _stat(self, fs: Any, location: Location) -> Entry:
        info = fs.info(location.path)
        return _entry(location, {**info, "size": None} if info["type"] == "directory" else info)

    def read_tagged(self, location: Location, start: int, end: int) -> tuple[bytes, str]:
        async def fetch(fs: Any) -> tuple[bytes, str]:
            blob = fs.service_client.get_blob_client(*location.path.split("/", 1))
            download = await blob.download_blob(start, end - start, max_concurrency=fs.max_concurrency)
            return await download.readall(), download.properties.etag.strip('"')

        with location.connected() as fs:
            found: tuple[bytes, str] = sync(fs.loop, fetch, fs)
            return found

    def _mark_folder(self, fs: Any, folder: Location) -> None:
        with suppress(FileExistsError):
            fs.open(folder.path, "xb", metadata={"hdi_isfolder": "true"}).close()

    def _copy(self, fs: Any, source: Location, target: Location) -> None:
        """Not `fs.cp_file`, which returns while the copy is still pending."""

        async def copy() -> str:
            old, new = (fs.service_client.get_blob_client(*at.path.split("/", 1)) for at in (source, target))
            status = (await new.start_copy_from_url(old.url))["copy_status"]
            while status == "pending":
                await asyncio.sleep(_POLL_SECONDS)
                status = (await new.get_blob_properties()).copy.status
            return str(status)

        if (status := sync(fs.loop, copy)) != "success":
            raise OSError(f"the copy to {target} ended as {status!r}")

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


def _depth(path: str) -> int:
    return path.count("/")


def _entry(location: Location, blob: Any) -> Entry:
    metadata, size, modified = blob.get("metadata") or {}, blob.get("size"), blob.get("last_modified")
    is_folder = size is None or location.path.endswith("/") or "true" in map(metadata.get, _FOLDER_MARKS)
    may_grow = blob.get("blob_type") == "AppendBlob"  # each append changes its ETag
    return Entry(
        location,
        "directory" if is_folder else "file",
        size or 0,
        modified.timestamp() if modified else None,
        version=str(blob.get("creation_time")) if may_grow else (blob.get("etag") or "").strip('"'),
        may_grow=may_grow,
    )
