import sys
import traceback

import pytest

from mr_magics.core import settings
from mr_magics.core.errors import UsageError
from mr_magics.core.secrets import mask
from mr_magics.core.settings import Settings
from mr_magics.storage.listing import list_inputs
from mr_magics.storage.urls import parse_url
from tests.storage import servers
from tests.storage.places import new_place


def test_every_azure_spelling_is_one_location():
    hosts = ("acc", "acc.blob.core.windows.net", "ACC.dfs.core.windows.net")
    schemes = ("asv", "wasb", "wasbs", "abfs", "abfss", "az")
    found = {parse_url(f"{scheme}://box@{host}/a/b", {}) for scheme in schemes for host in hosts}
    found.add(parse_url("abfs://box/a/b", {"connection_string": "AccountName=acc;AccountKey=k"}))
    assert list(map(str, found)) == ["abfs://box@acc/a/b"]
    assert parse_url("abfs://box@other/a/b", {}) not in found


@pytest.mark.parametrize(
    "options",
    [
        {"account_key": "k"},
        {"azure": {"account_key": "k"}, "s3": {"key": "no"}},
        {"acc": {"account_key": "k"}, "abfs": {"account_key": "no"}, "other": {"sas_token": "no"}},
        {"acc.blob.core.windows.net": {"account_key": "k"}, "box": {"account_key": "no"}},
        {"abfs": {"acc": {"account_key": "k"}, "other": {"account_key": "no"}}},
        {"wasb://box@acc": {"account_key": "k"}, "acc": {"account_key": "no"}, "s3://box": {"key": "no"}},
    ],
)
def test_the_narrowest_section_of_the_options_wins(options):
    assert parse_url("wasb://box@acc/x", options).options == {"account_name": "acc", "account_key": "k"}


def test_hdfs_urls_carry_the_server(monkeypatch):
    monkeypatch.setenv("HADOOP_USER_NAME", "ada")
    assert parse_url("hdfs://me@node:8020/a", {}).options == {"host": "node", "port": 8020, "user": "me"}
    assert str(parse_url("webhdfs://node/a", {})) == "webhdfs://node:9870/a"
    assert parse_url("swebhdfs://node/a", {}).options == {
        "host": "node",
        "port": 9871,
        "use_https": True,
        "user": "ada",
    }


def test_one_accounts_credentials_never_stand_in_for_anothers(monkeypatch):
    first = servers.azure()["first"]
    with pytest.raises(UsageError, match="are for the account 'first'"):
        parse_url("wasb://data@second/x", first)
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", first["connection_string"])
    with pytest.raises(UsageError, match="is for the account 'first'"):
        parse_url("wasb://data@second/x", {}).size()
    own_key = {"account_key": servers.AZURE_KEYS["second"], "account_host": "127.0.0.1:1/second"}
    assert parse_url("wasb://data@second/x", own_key).fs.service_client.url.endswith("/second/")
    assert parse_url("abfs://data/x", {}).fs.service_client.url.endswith("/first/")


def test_a_missing_extra_and_an_unknown_store_are_one_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(UsageError, match=r"pip install 'mr-magics\[s3\]'"):
        list_inputs("s3://bucket/x", Settings())
    with pytest.raises(UsageError, match="did you mean 'wasb'"):
        list_inputs("wsab://bucket/x", Settings())


@pytest.mark.parametrize(
    ("url", "option", "secret"),
    [
        ("s3://id:top%2Fsecret@bucket/x", "secret", "top/secret"),
        ("s3a://id:top/secret@bucket/x", "secret", "top/secret"),
        ("webhdfs://me:top%40secret@node/x", "password", "top@secret"),
        ("wasbs://box@acc/x?sv=2024&sig=top%2Bsecret", "sas_token", "sv=2024&sig=top%2Bsecret"),
    ],
)
def test_credentials_in_a_url_are_used_and_never_shown(url, option, secret):
    location = parse_url(url, {})
    assert (location.options[option], location.name) == (secret, "x")
    assert "secret" not in f"{location} {location!r} {mask(f'cannot read {url}.', Settings())}"


def test_mask_hides_secrets_and_only_them(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "from/the+env")
    options = {
        "acc": {"connection_string": "AccountName=acc;AccountKey=a2V5+w==;", "account_name": "plain"},
        "gs": {"token": "anon"},
        "s3": {"client_kwargs": {"aws_session_token": "session", "region_name": "eu-west-1"}},
    }
    text = "a2V5+w== a2V5%2Bw%3D%3D session from/the+env"
    harmless = "plain anon eu-west-1 abfs://box@acc/x http://node:80/a@b key=1 ses... sessa… ...ion"
    assert mask(f"{text} {harmless}", Settings(storage_options=options)) == f"*** *** *** *** {harmless}"


@pytest.mark.parametrize("kind", ["azure", "newer webhdfs"])
def test_wrong_credentials_are_one_line_without_the_secret(kind):
    place, secret = new_place(kind), "d3JvbmdzZWNyZXQ9"
    wrong = {"webhdfs": {"token": secret}}
    if kind == "azure":
        right = servers.azure()["first"]["connection_string"]
        wrong = {"connection_string": right.replace(servers.AZURE_KEYS["first"], secret)}
    settings.configure(storage_options=wrong)
    with pytest.raises(PermissionError, match=r"^.*check the credentials in storage_options$") as caught:
        list_inputs(place / "x", settings.current())
    assert secret not in "".join(traceback.format_exception(caught.value))
