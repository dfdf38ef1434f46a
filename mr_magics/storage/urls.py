"""URLs, and the `storage_options` that apply to each."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from mr_magics.core.errors import UsageError
from mr_magics.storage.location import Location

# Not `urlsplit`: `?`, `#` and `[` are ordinary in a file's name or a glob.
_URL = re.compile(r"([a-z][a-z0-9+.-]+)://([^/]*)(.*)", re.IGNORECASE | re.DOTALL)
_S3_WITH_SECRET = re.compile(r"(s3[an]?)://([^/:@]+:[^@]+@[^/]*)(.*)", re.IGNORECASE)  # it may hold a /
_SIGNATURE = re.compile(r"\?((?:[\w-]+=[^&]*&)*sig=.*)")
_PROTOCOLS = {
    **dict.fromkeys(("abfs", "abfss", "wasb", "wasbs", "asv", "asvs", "az", "azure"), "abfs"),
    **dict.fromkeys(("s3", "s3a", "s3n"), "s3"),
    "swebhdfs": "webhdfs",
}
_NAME_AN_ACCOUNT = ("connection_string", "account_name")
_OPTIONS_THAT_ARE_DICTS = {
    *("client_kwargs", "config_kwargs", "s3_additional_kwargs", "credential"),
    *("kerb_kwargs", "data_proxy", "extra_conf", "headers"),
}


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def path_on_default_server(url: str) -> str | None:
    """The path of a URL such as `hdfs:///user` or `wasb:///example`, by which Hadoop means `default_fs`."""
    scheme, authority, path = _split(url)
    return path if not authority and _protocol(scheme) in ("hdfs", "webhdfs", "abfs", "s3") else None


def without_credentials(text: str) -> str:
    if not is_url(text):
        return text
    scheme, authority, path = _split(_SIGNATURE.sub("", text))
    user, _, host = authority.rpartition("@")
    return f"{scheme}://{host if ':' in user else authority}{path}"


def parse_url(url: str, storage_options: Mapping[str, Any]) -> Location:
    protocol = _protocol(_split(url)[0])
    if protocol == "abfs":
        return _azure(url, storage_options)
    if protocol in ("webhdfs", "hdfs"):
        return _hdfs(url, protocol, storage_options)
    return _bucket(url, protocol, storage_options)


def _split(url: str) -> tuple[str, str, str]:
    found = _S3_WITH_SECRET.match(url) or _URL.match(url)
    assert found
    return found[1].lower(), found[2], found[3]


def _protocol(scheme: str) -> str:
    return _PROTOCOLS.get(scheme, scheme)


def _normal(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))


def _azure(url: str, storage_options: Mapping[str, Any]) -> Location:
    _, authority, path = _split(_SIGNATURE.sub("", url))
    container, _, host = authority.partition("@")
    if not container or ":" in container:
        raise UsageError("an Azure URL looks like abfs://CONTAINER@ACCOUNT/path")
    account, _, domain = host.lower().partition(".")
    hosts = [account, f"{account}.blob.core.windows.net", f"{account}.dfs.core.windows.net", host]
    names = [*hosts, *(f"{container}@{one}" for one in hosts)] if account else [container]
    options = _options(storage_options, "abfs", names)
    if signature := _SIGNATURE.search(url):
        options["sas_token"] = signature[1]
    configured = azure_account(options)
    if account and configured not in ("", account):
        raise UsageError(
            f"the storage_options that apply to {without_credentials(url)} are for the account "
            f"{configured!r}; give each account its own: storage_options={{{account!r}: {{...}}}}"
        )
    if account:
        options["account_name"] = account
    if domain and not domain.endswith("core.windows.net"):
        options.setdefault("account_host", host.replace(".dfs.", ".blob."))
    inherited = {name: os.environ.get(f"AZURE_STORAGE_{name.upper()}") for name in _NAME_AN_ACCOUNT}
    account = account or configured or ("" if options.get("connection_string") else azure_account(inherited))
    return Location(container + _normal(path).rstrip("/"), "abfs", options, account)


def azure_account(options: Mapping[str, Any]) -> str:
    named = re.search(r"AccountName=([^;]+)", str(options.get("connection_string")), re.IGNORECASE)
    return str(named[1] if named else options.get("account_name") or "").lower()


def _hdfs(url: str, protocol: str, storage_options: Mapping[str, Any]) -> Location:
    scheme, authority, path = _split(url)
    login, _, server = authority.rpartition("@")
    host, port = server.rsplit(":", 1) if re.search(r":\d+$", server) else (server, "")
    if ":" in host and not host.startswith("["):
        raise UsageError("an HDFS URL's port is a number, and a password belongs in storage_options")
    options = _options(storage_options, protocol, [host, server])
    user, _, password = login.partition(":")
    in_url = {"host": host, "port": port and int(port), "user": unquote(user), "password": unquote(password)}
    options.update({name: value for name, value in in_url.items() if value})
    if protocol == "hdfs":
        return Location(_normal(path), protocol, options, server.lower())
    if "host" not in options:
        raise UsageError("a WebHDFS URL looks like webhdfs://NAMENODE:9870/path")
    if scheme == "swebhdfs":
        options["use_https"] = True
    options.setdefault("port", 9871 if options.get("use_https") else 9870)
    return Location(_normal(path), protocol, options, f"{options['host']}:{options['port']}".lower())


def _bucket(url: str, protocol: str, storage_options: Mapping[str, Any]) -> Location:
    _, authority, path = _split(url)
    login, _, bucket = authority.rpartition("@")
    if not bucket or ":" in bucket or (login and protocol != "s3"):
        raise UsageError(
            f"a URL looks like {protocol}://BUCKET/path; give hosts and credentials in storage_options"
        )
    options = _options(storage_options, protocol, [bucket])
    if login:
        key, _, secret = login.partition(":")
        options.update(key=unquote(key), secret=unquote(secret))
    return Location(bucket + _normal(path).rstrip("/"), protocol, options)


def _options(given: Mapping[str, Any], protocol: str, names: list[str]) -> dict[str, Any]:
    """The plain options, overlaid with the section for the protocol, then that for each of `names`."""
    sections = {
        key: value
        for key, value in given.items()
        if isinstance(value, Mapping) and key not in _OPTIONS_THAT_ARE_DICTS
    }
    options = {key: value for key, value in given.items() if key not in sections}
    for name in dict.fromkeys(["", *names]):
        for key, section in sections.items():
            if _is_section_for(key, protocol, name):
                options.update(_options(section, protocol, names))
    return options


def _is_section_for(key: str, protocol: str, name: str) -> bool:
    scheme, separator, rest = key.lower().partition("://")
    if separator:
        return _protocol(scheme) == protocol and rest.rstrip("/") == name.lower()
    return scheme == name.lower() if name else _protocol(scheme) == protocol
