"""`http://` and `https://`, from servers good and bad."""

import datetime
import gc
import gzip
import io
import re
import ssl
import zipfile
from collections import Counter
from pathlib import Path

import pytest

import mr_magics as mr
from mr_magics.core import settings
from mr_magics.core.errors import UsageError
from mr_magics.magics.hdfs.command import run_hdfs
from mr_magics.storage.listing import list_inputs
from mr_magics.storage.paths import locate
from mr_magics.storage.versions import FileChanged, ListedFile
from tests.storage.proxy import Proxy
from tests.storage.test_jobs import count_words

TEXT = "".join(f"fig {n % 7} é{n % 3}\n" for n in range(9000)).encode()
COUNTS = sorted(map(list, Counter(TEXT.decode().split()).items()))


def serving(files, manner="ranges"):
    def answer(request):
        if (body := files.get(request.path)) is None:
            return 404, {}, b"<html>not here</html>"
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))
        if manner == "no length":
            return 200, {"Content-Length": None}, body
        if manner == "always gzip":
            return 200, {"Content-Encoding": "gzip"}, gzip.compress(body)
        if manner == "no ranges" or not asked:
            return 200, {}, body
        start, end = int(asked[1]), min(int(asked[2]) + 1, len(body))
        if start >= len(body):
            return 416, {"Content-Range": f"bytes */{len(body)}"}, b""
        end = min(end, start + 9000) if manner == "short ranges" else end
        whole = "*" if manner == "no total" else len(body)
        return 206, {"Content-Range": f"bytes {start}-{end - 1}/{whole}", "ETag": hash(body)}, body[start:end]

    return Proxy(rule=answer)


@pytest.mark.parametrize(
    "manner", ["ranges", "short ranges", "no total", "no ranges", "no length", "always gzip"]
)
def test_every_kind_of_server_gives_the_same_answer(manner, capsys):
    with serving({"/a b.txt": TEXT, "/empty": b""}, manner) as server:
        url = f"{server.url}/a%20b.txt"
        job = count_words(url, f"{server.url}/empty", split_size=40_000).run()
        assert job.df.values.tolist() == COUNTS
        if "no " in manner or "gzip" in manner:  # one download serves all the tasks
            assert sum(request.path == "/a b.txt" for request in server.seen) <= 2
        run_hdfs(["get", url, "copy"])
        run_hdfs(["tail", "-n", "1", url])
        assert (Path("copy").read_bytes(), run_hdfs(["ls", url])["size"][0]) == (TEXT, len(TEXT))
        assert capsys.readouterr().out.endswith("fig 4 é2\n")


@pytest.mark.parametrize("manner", ["ranges", "no length"])
def test_a_format_goes_by_the_path_and_a_signature_is_sent_but_not_shown(manner):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        packed.writestr("in/t.csv", "n\n3\n")
    files = {"/t1.csv": b"n\n1\n", "/t2.csv": b"n\n2\n", "/all.zip": archive.getvalue()}
    with serving(files, manner) as server:
        urls = (
            f"{server.url}/t{{1,2}}.csv?v=a/../*&X-Amz-Signature=topsecret",
            f"{server.url}/all.zip/in/*.csv",
        )
        job = mr.from_(*urls, format="csv").map_reduce(mapper=lambda key, row: [(row["n"], 1)]).run()
        assert [str(key) for key in job.df.iloc[:, 0]] == ["1", "2", "3"]
        signed = [request.query for request in server.seen if request.path.startswith("/t")]
        assert signed and all(query == {"v": "a/../*", "X-Amz-Signature": "topsecret"} for query in signed)
        assert mr.read(f"{server.url}/t1.csv").astype(str).values.tolist() == [["1"]]
        (file, _) = list_inputs(urls[0], settings.current())
        assert file.path == "/t1.csv"
        assert "topsecret" not in f"{job.snapshot} {file.name} {file.url}"


def test_a_downloads_copy_goes_with_its_input():
    with serving({"/f": b"x"}, "no ranges") as server:
        (file,) = list_inputs(f"{server.url}/f", settings.current())
    copy = Path(file.location.path)
    assert copy.read_bytes() == b"x"
    del file
    gc.collect()
    assert not copy.parent.exists()


def test_a_file_that_changes_or_is_cut_off_is_never_read_as_whole():
    files = {"/f": b"old\n"}
    with serving(files) as server:
        (file,) = list_inputs(f"{server.url}/f", settings.current())
        files["/f"] = b"new\n"
        with pytest.raises(FileChanged):
            ListedFile(file).read(0, 4)
        server.rule = lambda request: (200, {"Content-Length": 99}, b"half")
        with pytest.raises(OSError, match="/f: cannot read: the connection to the server failed"):
            list_inputs(f"{server.url}/f", settings.current())


def test_logins_are_sent_and_other_stores_keys_are_not():
    with serving({"/f": b"x"}) as server:
        settings.configure(storage_options={"account_key": "k", "127.0.0.1": {"headers": {"X-Key": "mine"}}})
        assert locate(server.url.replace("//", "//me:p%40ss@") + "/f", settings.current()).read() == b"x"
    assert {(at.headers["X-Key"], at.headers["Authorization"]) for at in server.seen} == {
        ("mine", "Basic bWU6cEBzcw==")
    }


def test_what_cannot_be_done_says_why():
    Path("f").write_text("x")
    with serving({"/f": b"x"}) as server:
        url = server.url
        for line in (
            ["put", "f", f"{url}/g"],
            ["rm", f"{url}/f"],
            ["mv", f"{url}/f", "g"],
            ["mkdir", f"{url}/d"],
        ):
            with pytest.raises(PermissionError, match="http:// is read-only"):
                run_hdfs(line)
        with pytest.raises(PermissionError, match="read-only"):
            count_words("f").to(f"{url}/out")
        for path, kind, reason in [
            ("nope", FileNotFoundError, "does not exist"),
            ("*.txt", FileNotFoundError, "cannot list folders"),
        ]:
            with pytest.raises(kind, match=reason):
                count_words(f"{url}/{path}").run()
        for answer, kind, reason in [
            ((200, {"Content-Type": "text/html"}, b"<a>"), UsageError, "perhaps a folder's index"),
            ((403, {}, b""), PermissionError, "cannot read: the server answered 403"),
        ]:
            server.rule = lambda request, answer=answer: answer
            with pytest.raises(kind, match=reason):
                count_words(f"{url}/data/").run()
    assert not Path("g").exists()


def test_https_checks_the_certificate():
    import ipaddress

    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day, pem = (
        x509.Name.from_rfc4514_string("CN=test"),
        datetime.timedelta(1),
        serialization.Encoding.PEM,
    )
    certificate = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - day, now + day
    ).add_extension(
        x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), critical=False
    )
    Path("cert.pem").write_bytes(certificate.sign(key, hashes.SHA256()).public_bytes(pem))
    Path("key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    with serving({"/f": b"fig\n"}) as server:
        server.get_request = lambda accept=server.get_request: (
            context.wrap_socket(accept()[0], server_side=True),
            "",
        )
        url = server.url.replace("http:", "https:") + "/f"
        with pytest.raises(OSError, match="certificate verify failed"):
            list_inputs(url, settings.current())
        mr.configure(storage_options={"https": {"verify": str(Path("cert.pem").absolute())}})
        assert count_words(url).run().df.values.tolist() == [["fig", 1]]
