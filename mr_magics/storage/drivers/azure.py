"""adlfs, with any name allowed for a blob, and with no account mistaken for another."""

from __future__ import annotations

from typing import Any

from adlfs import AzureBlobFileSystem

from mr_magics.core.errors import UsageError
from mr_magics.storage.urls import azure_account

_CREDENTIALS = ("connection_string", "account_key", "sas_token", "credential", "client_id", "anon")


class AzureFileSystem(AzureBlobFileSystem):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        self._given = {name for name in _CREDENTIALS if options.get(name)}
        super().__init__(**options)

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        """adlfs parses every path as a URL, which cuts a name at `#`."""
        if isinstance(path, list):
            return [cls._strip_protocol(one) for one in path]
        return path.removeprefix("abfs://").lstrip("/")

    async def _details(self, contents: Any, *arguments: Any, **options: Any) -> Any:
        """adlfs leaves out a blob's type."""
        details = await super()._details(contents, *arguments, **options)
        if len(details) == len(contents) == 1:
            details[0]["blob_type"] = contents[0].get("blob_type")
        return details

    def do_connect(self) -> None:
        """adlfs prefers the environment's connection string even to another account's name and key."""
        if self._given:
            for name in {"connection_string", "account_key", "sas_token"} - self._given:
                setattr(self, name, None)
        reached = azure_account({"connection_string": self.connection_string})
        if reached and self.account_name and reached != self.account_name.lower() and not self._given:
            raise UsageError(
                f"AZURE_STORAGE_CONNECTION_STRING is for the account {reached!r}; give the credentials "
                f"of {self.account_name!r} too: storage_options={{{self.account_name!r}: {{...}}}}"
            )
        if not self.connection_string and not self.account_name:
            raise UsageError("name the Azure account: abfs://CONTAINER@ACCOUNT/path")
        super().do_connect()
        # By default, a mistyped account is retried for a minute and a half.
        retries = self.service_client._config.retry_policy
        retries.initial_backoff, retries.increment_base, retries.random_jitter_range = 0, 2, 1
