"""All that we use of the private parts of fsspec, s3fs and adlfs. Each function imports its library.

The subclasses take one more option, `credentials_digest`, which only tells fsspec's cached sessions apart.
"""

from __future__ import annotations

import errno
import threading
from functools import cache
from typing import Any

_AZURE_KEYS = ("connection_string", "account_key", "sas_token")
_S3_CONFLICTS = ("PreconditionFailed", "ConditionalRequestConflict", "412")


def is_fsspec_thread() -> bool:
    """Whether this thread runs fsspec's event loop, and so cannot wait for a request."""
    return threading.current_thread().name == "fsspecIO"


def s3_error_code(error: BaseException) -> str:
    """s3fs keeps botocore's error as the cause of its own."""
    return str(getattr(error.__cause__, "response", {}).get("Error", {}).get("Code", ""))


@cache
def s3_class() -> Any:
    from fsspec.asyn import sync_wrapper
    from s3fs.core import S3FileSystem, _error_wrapper

    class S3(S3FileSystem):  # type: ignore[misc]
        _has_conditions = True

        def __init__(self, credentials_digest: str = "", **options: Any) -> None:
            super().__init__(**options)

        def split_path(self, path: str) -> Any:
            """s3fs cuts a name at `?versionId=` even where it ignores versions, and so reaches another."""
            if self.version_aware:
                return super().split_path(path)
            start, mark, rest = path.partition("?versionId=")
            bucket, key, _ = super().split_path(start)
            return bucket, key + mark + rest, None

        async def _call_s3(self, method: str, *defaults: Any, **request: Any) -> Any:
            """Where a look-alike has no "create if absent", looks first and then writes."""
            if "IfNoneMatch" not in request:
                return await super()._call_s3(method, *defaults, **request)
            if self._has_conditions:
                try:
                    return await super()._call_s3(method, *defaults, **request)
                except OSError as error:
                    if s3_error_code(error) in _S3_CONFLICTS:
                        raise FileExistsError from error
                    if error.errno != errno.ENOSYS:
                        raise
                    self._has_conditions = False
            del request["IfNoneMatch"]
            listed = await super()._call_s3(
                "list_objects_v2", Bucket=request["Bucket"], Prefix=request["Key"], MaxKeys=1, **self.req_kw
            )
            if any(item["Key"] == request["Key"] for item in listed.get("Contents", ())):
                raise FileExistsError
            return await super()._call_s3(method, *defaults, **request)

        call_s3 = sync_wrapper(_call_s3)

        async def get_object(self, **request: Any) -> tuple[bytes, str]:
            """The content and its ETag; `cat_file` does not tell what version it read."""

            async def fetch() -> tuple[bytes, str]:
                answer = await self._call_s3("get_object", **request)
                try:
                    return await answer["Body"].read(), answer.get("ETag", "")
                finally:
                    answer["Body"].close()

            found: tuple[bytes, str] = await _error_wrapper(fetch, retries=self.retries)
            return found

    return S3


@cache
def azure_class() -> Any:
    from adlfs import AzureBlobFileSystem

    class Azure(AzureBlobFileSystem):  # type: ignore[misc]
        def __init__(self, credentials_digest: str = "", **options: Any) -> None:
            names = (*_AZURE_KEYS, "credential", "client_id", "anon")
            self._given = {name for name in names if options.get(name)}
            super().__init__(**options)

        @classmethod
        def _strip_protocol(cls, path: Any) -> Any:
            """adlfs parses every path as a URL, which cuts a name at `#`."""
            if isinstance(path, list):
                return [cls._strip_protocol(one) for one in path]
            return path.removeprefix("abfs://").lstrip("/")

        def do_connect(self) -> None:
            """adlfs prefers the environment's keys, which may be another account's, to what it is given."""
            if self._given:
                for name in set(_AZURE_KEYS) - self._given:
                    setattr(self, name, None)
            if "client_id" in self._given and not any(
                vars(self)[name] for name in (*_AZURE_KEYS, "credential")
            ):
                self.credential, self.sync_credential = self._get_credential_from_service_principal()
            super().do_connect()
            # By default, a mistyped account is retried for a minute and a half.
            retries = self.service_client._config.retry_policy
            retries.initial_backoff, retries.increment_base, retries.random_jitter_range = 0, 2, 1

    return Azure


class _PlainPaths:
    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        """fsspec parses every path as a URL, which cuts a name at `#` or `?`."""
        return path


@cache
def webhdfs_class() -> Any:
    from fsspec.implementations.webhdfs import WebHDFS

    class WebHdfs(_PlainPaths, WebHDFS):  # type: ignore[misc]
        def ask(self, operation: str, path: str, method: str = "get", **parameters: Any) -> Any:
            """The NameNode's answer to any request of the REST API."""
            return self._call(operation, method, path, **parameters)

        def data_node(self, answer: Any) -> str:
            """The URL that an answer redirects to, under the option `data_proxy`."""
            return str(self._apply_proxy(answer.headers["Location"]))

    return WebHdfs


@cache
def libhdfs_class() -> Any:
    from fsspec.implementations.arrow import HadoopFileSystem

    class LibHdfs(_PlainPaths, HadoopFileSystem):  # type: ignore[misc]
        pass

    return LibHdfs
