"""The ways to log in to Azure."""

import uuid
from datetime import UTC, datetime, timedelta

import pytest

from mr_magics.core import settings
from mr_magics.magics.hdfs.command import run_hdfs
from mr_magics.storage.listing import list_inputs
from mr_magics.storage.urls import parse_url
from tests.storage import servers
from tests.storage.commit.test_output import NEW, checked, stage, under
from tests.storage.places import Place

PRINCIPAL = {"tenant_id": "tenant", "client_id": "client", "client_secret": "test-secret"}


def container_with_signature(rights):
    from azure.storage.blob import generate_container_sas

    name, options = uuid.uuid4().hex, servers.azure()
    settings.configure(storage_options=options)
    container = Place(f"abfs://{name}@first")
    run_hdfs(["mkdir", container.url])
    container.write({"f": b"x"})
    expiry = datetime.now(UTC) + timedelta(hours=1)
    signature = generate_container_sas(
        "first", name, servers.AZURE_KEYS["first"], permission=rights, expiry=expiry
    )
    endpoint = options["first"]["connection_string"].split(";")[-2]
    settings.configure(storage_options={"connection_string": f"{endpoint};SharedAccessSignature={signature}"})
    return container


def test_a_containers_signature_works_at_its_root():
    container = container_with_signature("rwdl")
    assert [file.size for file in list_inputs(container.url, settings.current())] == [1]
    assert list(run_hdfs(["ls", container.url]).path) == [container / "f"]
    output = checked(container.at("out"))
    output.commit(stage(output))
    assert container.files() == {"f": b"x", **under("out", NEW)}


def test_a_signature_that_may_only_read_is_refused_before_the_work():
    container = container_with_signature("rl")
    with pytest.raises(PermissionError, match=r"/out cannot be written: .*lack that right"):
        checked(container.at("out")).begin()


@pytest.mark.parametrize("principal_in", ["options", "AZURE_STORAGE_", "AZURE_"])
@pytest.mark.parametrize("other_in", ["options", "environment"])
def test_a_service_principal_is_used_beside_another_accounts_key(principal_in, other_in, monkeypatch):
    """It makes no request: that would go to Microsoft."""
    pytest.importorskip("adlfs")
    other = f"AccountName=first;AccountKey={servers.AZURE_KEYS['first']}"
    options = {"second": PRINCIPAL} if principal_in == "options" else {}
    if other_in == "environment":
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", other)
    else:
        options |= {"connection_string": other} if options else {"first": {"connection_string": other}}
    for name, value in PRINCIPAL.items() if principal_in != "options" else ():
        monkeypatch.setenv(principal_in + name.upper(), value)
    client = parse_url("abfs://data@second/x", options).fs.service_client
    by_default = (principal_in, other_in) == ("AZURE_", "options")  # which reads those variables itself
    expected = "DefaultAzureCredential" if by_default else "ClientSecretCredential"
    assert (client.account_name, type(client.credential).__name__) == ("second", expected)
