"""s3fs, with any name allowed for an object."""

from __future__ import annotations

from typing import Any

import s3fs
from s3fs.core import _error_wrapper


class S3FileSystem(s3fs.S3FileSystem):  # type: ignore[misc]
    def split_path(self, path: str) -> Any:
        """s3fs cuts a name at `?versionId=` even where it ignores versions, and so reaches another object."""
        if self.version_aware:
            return super().split_path(path)
        start, mark, rest = path.partition("?versionId=")
        bucket, key, _ = super().split_path(start)
        return bucket, key + mark + rest, None

    async def range_and_etag(self, path: str, start: int, end: int) -> tuple[bytes, str]:
        """As `cat_file`, which does not tell what version it read."""
        bucket, key, version = self.split_path(path)
        request = {"Bucket": bucket, "Key": key, "Range": f"bytes={start}-{end - 1}", **self.req_kw}
        request.update({"VersionId": version} if version else {})

        async def fetch() -> tuple[bytes, str]:
            answer = await self._call_s3("get_object", **request)
            try:
                return await answer["Body"].read(), answer.get("ETag", "")
            finally:
                answer["Body"].close()

        found: tuple[bytes, str] = await _error_wrapper(fetch, retries=self.retries)
        return found
