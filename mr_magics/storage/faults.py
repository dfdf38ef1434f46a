"""What a store raises, told apart and put as one line of `OSError` that holds no secret."""

from __future__ import annotations

import errno
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mr_magics.errors import UsageError
from mr_magics.secrets import mask
from mr_magics.settings import Settings

_BY_STATUS: dict[object, type[OSError]] = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}
_KINDS = (FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError, PermissionError)


@contextmanager
def explained(where: object, options: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except (UsageError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error.__cause__, UsageError):
            raise error.__cause__ from None
        by_status = _BY_STATUS.get(getattr(error, "status_code", None), OSError)
        kind = next((kind for kind in _KINDS if isinstance(error, kind)), by_status)
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        if kind is PermissionError or "Credential" in type(error).__name__:
            reason = reason.rstrip(".") + "; check the credentials in storage_options"
        if "Unable to load lib" in reason:
            reason += "; hdfs:// needs Java and libhdfs (JAVA_HOME, HADOOP_HOME), and webhdfs:// neither"
        message = reason if reason.startswith(f"{where}: ") else f"{where}: {reason}"
        raise kind(mask(message, Settings(storage_options=options, folder=""))) from None


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
