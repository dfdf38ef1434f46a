"""s3fs, with any name allowed for an object."""

from __future__ import annotations

from typing import Any

import s3fs


class S3FileSystem(s3fs.S3FileSystem):  # type: ignore[misc]
    def split_path(self, path: str) -> Any:
        """s3fs cuts a name at `?versionId=` even where it ignores versions, and so reaches another object."""
        if self.version_aware:
            return super().split_path(path)
        start, mark, rest = path.partition("?versionId=")
        bucket, key, _ = super().split_path(start)
        return bucket, key + mark + rest, None
