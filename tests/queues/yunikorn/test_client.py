"""The REST client, against a server on loopback that answers badly in every way."""

import gzip
import json
import socket
import tracemalloc

import pytest

from koordlet.kube.errors import ApiError
from koordlet.queues.yunikorn.client import YuniKorn
from tests.queues.overview.kit import queues, recorded, report, send, serving

PARTITIONS, NODES = "/ws/v1/partitions", "/ws/v1/partition/default/nodes"


def answering(body, status=200, **headers):
    return lambda handler: send(handler, body, status, **headers)


def zipped(body):
    return answering(body, Content_Encoding="gzip")


def failure(answer, *flags, path=PARTITIONS):
    """The one line that the command fails with."""
    with serving(recorded() | {path: answer}) as url:
        done = queues("--yunikorn", url, *flags)
    assert (done.code, done.out, done.err.count("\n"), url in done.err) == (1, "", 1, True), done.err
    return done.err


def test_gzip_changes_nothing():
    packed = {path: zipped(gzip.compress(json.dumps(answer).encode())) for path, answer in recorded().items()}

    with serving(recorded()) as plain, serving(packed) as url:
        assert report("--yunikorn", url) == report("--yunikorn", plain)


@pytest.mark.parametrize("form", ["{}/proxy", "{}/proxy/", "{}/proxy/ws/v1/", " {}/proxy\n"])
@pytest.mark.parametrize("scheme", ["http://", ""])
def test_an_address_as_people_type_it(form, scheme):
    with serving({f"/proxy{path}": answer for path, answer in recorded().items()}) as url:
        found = report("--yunikorn", form.format(url.replace("http://", scheme)))

    assert [each["name"] for each in found["yunikorn"]["partitions"]] == ["default"]


@pytest.mark.parametrize("address", ["", "ftp://{}", "http://", "{}port", "{}00000", "{}?a"])
def test_a_bad_address(address):
    with serving({}) as url:
        done = queues("--yunikorn", address.format(url.removeprefix("http://")))

    assert (done.code, "is not an address such as" in done.err) == (1, True)


def test_a_password_is_not_repeated():
    with serving({}) as url:
        done = queues("--yunikorn", url.replace("//", "//me:secret@"))

    assert (done.code, "secret" in done.err, "password" in done.err) == (1, False, True)


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "inf"])
def test_a_bad_timeout(seconds):
    with serving({}) as url:
        done = queues("--yunikorn", url, "--timeout-seconds", seconds)

    assert (done.code, "--timeout-seconds" in done.err) == (1, True)


def test_nobody_listens():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{held.getsockname()[1]}"
        done = queues("--yunikorn", url)

    assert (done.code, done.err) == (1, f"koordlet: cannot reach YuniKorn at {url}: Connection refused\n")


def test_https_to_a_plain_port():
    with serving({}) as url:
        done = queues("--yunikorn", url.replace("http", "https"), "--timeout-seconds", 5)

    assert (done.code, "YuniKorn at https://" in done.err) == (1, True)


@pytest.mark.parametrize(
    ("start", "drop"),
    [
        pytest.param(b"", b"", id="silence"),
        pytest.param(b"HTTP/1.1 200 OK\r\nServer: ", b"x", id="in the headers"),
        pytest.param(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n[", b" ", id="in the body"),
        pytest.param(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", b"1\r\n \r\n", id="in chunks"),
    ],
)
def test_an_answer_that_trickles(start, drop):
    def trickle(handler):
        handler.wfile.write(start)
        while not handler.server.closing.wait(0.02):
            handler.wfile.write(drop)

    assert "did not answer /ws/v1/partitions in full within 0.3 s" in failure(trickle, "--timeout-seconds", 0.3)


@pytest.mark.parametrize("pack", [False, True])
def test_the_size_limit(pack):
    def read(size_bytes):
        body = b"[]".ljust(size_bytes)
        with serving({PARTITIONS: zipped(gzip.compress(body)) if pack else answering(body)}) as url:
            return YuniKorn(url, 30, max_bytes=2**20).read()

    assert read(2**20).partitions == ()
    with pytest.raises(ApiError, match="is over the limit of 1Mi"):
        read(2**20 + 1)


def test_gzip_is_not_unpacked_beyond_the_limit():
    with serving({PARTITIONS: zipped(gzip.compress(bytes(64 * 2**20)))}) as url:
        tracemalloc.start()
        try:
            with pytest.raises(ApiError, match="over the limit"):
                YuniKorn(url, 30, max_bytes=2**20).read()
            _, peak_bytes = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()

    assert peak_bytes < 16 * 2**20


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        pytest.param(None, "unknown API version", id="no v1"),
        pytest.param(answering(b"<html>"), "is not what YuniKorn's API v1 answers", id="a web page"),
        pytest.param(answering(b""), "is not what YuniKorn's API v1 answers", id="empty"),
        pytest.param(answering(b'[{"name": "\xff"}]'), "is not what YuniKorn's API v1 answers", id="not UTF-8"),
        pytest.param([{"name": 1}], "[0].name: Expected `str`", id="another shape"),
        pytest.param([{"name": str(n)} for n in range(101)], "the limit is 100", id="too many partitions"),
        pytest.param(answering(b"<html>", 502), "answered 502 to /ws/v1/partitions\n", id="a proxy's error"),
        pytest.param(
            answering(b'{"message": "no\\u001b[2J"}', 500), "500 to /ws/v1/partitions: no\\x1b[2J", id="its own"
        ),
        pytest.param(answering(b"", 301, Location=PARTITIONS), "Redirects are not followed", id="a redirect"),
        pytest.param(answering(b"[", Content_Length=9), "cut short", id="cut short"),
        pytest.param(lambda handler: handler.wfile.write(b"SSH-2.0\r\n"), "not HTTP", id="another protocol"),
        pytest.param(lambda _: None, "closed connection", id="hangs up"),
        pytest.param(zipped(b"[]"), "broken gzip", id="not gzip"),
        pytest.param(zipped(gzip.compress(b"[]")[:-4]), "broken gzip", id="half of the gzip"),
    ],
)
def test_a_bad_answer(answer, said):
    assert said in failure(answer)


def test_a_queue_tree_without_end():
    body = b'{"queuename": "q", "children": [' * 20_000

    assert "nested too deep" in failure(answering(body), path="/ws/v1/partition/default/queues")


def test_a_partition_that_has_just_gone_is_no_unknown_version():
    gone = answering(b'{"status_code": 404, "message": "Partition not found"}', 404)

    assert failure(gone, path=NODES).endswith(f"answered 404 to {NODES}: Partition not found\n")


def test_a_partitions_name_stays_one_part_of_the_path():
    answers = {path.replace("default", "a%2Fb%20%3F"): answer for path, answer in recorded().items()}

    with serving(answers | {PARTITIONS: [{"name": "a/b ?"}]}) as url:
        assert [len(each.nodes) for each in YuniKorn(url, 30).read().partitions] == [3]
