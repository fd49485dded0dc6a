"""Reading a histogram from pages as services write them, and as hostile ones would."""

import math
import random

import pytest

from koordlet.api.errors import InputError
from koordlet.api.latency_target import LatencyTarget
from koordlet.host.collectors.latency.histogram import Histogram
from koordlet.host.collectors.latency.page import pod_address
from koordlet.model.latency import quantile_s


def histogram(**fields):
    return Histogram(LatencyTarget(**{"histogram": "rpc", "port": 80, "target": "50ms"} | fields))


def page(fast, slow, labels=""):
    counts = {"0.01": fast, "0.1": fast + slow, "+Inf": fast + slow}
    return "".join(f'rpc_bucket{{{labels}le="{le}"}} {count}\n' for le, count in counts.items()).encode()


def counted(*pages, **fields):
    reader = histogram(**fields)
    for each in pages:
        reader.add(each)
    return list(reader.counts.values())


@pytest.mark.parametrize(
    ("pages", "counts"),
    [
        pytest.param([page(500, 70)], [0, 0, 0], id="the past is not counted"),
        pytest.param([page(500, 70), page(505, 71), page(510, 71)], [10, 11, 11], id="rises add up"),
        pytest.param([page(5, 0), page(9, 0), page(1, 0), page(3, 1)], [6, 7, 7], id="a restart"),
        pytest.param([page(5, 0), page(5, 0) + page(2, 1, 'code="500",')], [2, 3, 3], id="a new series"),
        pytest.param([page(5, 0) + page(90, 9, 'a="b",'), page(6, 0)], [1, 1, 1], id="a series goes"),
    ],
)
def test_counts(pages, counts):
    assert counted(*pages) == counts


@pytest.mark.parametrize(
    "written",
    [
        pytest.param(lambda text: text.replace(b"\n", b"\r\n"), id="CRLF"),
        pytest.param(lambda text: text.rstrip(), id="no last newline"),
        pytest.param(lambda text: text.replace(b"\n", b" 1700000000000\n"), id="timestamps"),
        pytest.param(lambda text: text.replace(b"\n", b' # {trace_id="a}"} 0.3\n'), id="exemplars"),
        pytest.param(lambda text: text.replace(b'"} ', b'",} ').replace(b"\n", b".0\n"), id="as Java writes it"),
        pytest.param(lambda text: text.replace(b"\n", b"e+00\n"), id="exponents"),
        pytest.param(lambda text: text.replace(b"{", '{path="/é}\\"{ le=\\"1\\"",'.encode()), id="awkward labels"),
        pytest.param(lambda text: b'# HELP rpc_bucket{le="1"} 9\n\xff\n' + text, id="comments and stray bytes"),
        pytest.param(lambda text: text + page(7, 7).replace(b"rpc", b"grpc"), id="a longer name"),
    ],
)
def test_every_way_of_writing_a_page_counts_alike(written):
    assert counted(written(page(5, 1)), written(page(8, 2))) == [3, 4, 4]


def test_only_the_series_with_the_named_labels_count():
    pages = [page(n, 0, 'route="/api",') + page(0, 100 * n, 'route="/upload",') for n in (1, 3)]

    assert counted(*pages, labels={"route": "/api"}) == [2, 2, 2]


def test_a_label_is_matched_by_its_value_and_not_by_its_escapes():
    pages = [page(n, 0, r'a = "\"é\\\n,le=\"9\"" , ') + page(0, 100 * n, 'a="b",') for n in (1, 3)]

    assert counted(*pages, labels={"a": '"é\\\n,le="9"'}) == [2, 2, 2]


def test_bounds_in_milliseconds_and_a_name_with_its_suffix():
    reader = histogram(histogram="rpc_bucket", unit="milliseconds")

    reader.add(b'rpc_bucket{le="5"} 0\nrpc_bucket{le="500"} 0\nrpc_bucket{le="+Inf"} 0\n')

    assert list(reader.counts) == [0.005, 0.5, math.inf]


@pytest.mark.parametrize(
    ("text", "fields", "cause"),
    [
        (b"<html>", {}, "the page has no rpc_bucket$"),
        (page(1, 1), {"labels": {"route": "/"}}, "no rpc_bucket with those labels"),
        (page(1, 1), {"target": "100ms"}, "no bucket above '100ms'"),
        (page(1, 1).replace(b"+Inf", b"9"), {}, r"one is \+Inf"),
        (page(1, 1).replace(b"0.01", b"NaN"), {}, "no number for le"),
        (page(1, 1).replace(b"le=", b"\xff="), {}, "broken labels"),
        (page(math.nan, 1), {}, "no count"),
        (page(-5, 1), {}, "no count"),
        (page(1e300, 1), {}, "no count"),
        (page(1, 1, f'a="{"x" * 1024}",'), {}, "over 1024 bytes of labels"),
        (b"".join(page(1, 1, f'n="{n}",') for n in range(1700)), {}, "over 5000 series"),
        (page(1, 1) * 1700, {}, "over 5000 series"),
        (page(1, 1) + b"".join(b'rpc_bucket{le="%d"} 1\n' % n for n in range(1, 200)), {}, "from 2 to 200 buckets"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_page_that_cannot_be_used_is_named(text, fields, cause):
    with pytest.raises(InputError, match=cause):
        histogram(**fields).add(text)


def test_a_damaged_page_gives_counts_or_a_clear_error():
    chance, reader = random.Random(1), histogram()
    for number in range(3000):
        text = bytearray(page(number, 1, 'route="/a\\"b",'))
        for _ in range(chance.randrange(4)):
            text[chance.randrange(len(text))] = chance.choice(b'{}",=\\\n #e-9\xff\0')
        before = reader.counts
        try:
            reader.add(bytes(text))
        except InputError:
            assert reader.counts == before
        assert all(before.get(bound, 0) <= count < math.inf for bound, count in reader.counts.items())


@pytest.mark.parametrize(("quantile", "seconds"), [(0.5, 0.00625), (0.9, 0.07), (0.95, 0.1), (0.99, 0.1)])
def test_quantiles(quantile, seconds):
    assert quantile_s({0.01: 80, 0.1: 95, math.inf: 100}, quantile) == pytest.approx(seconds)


@pytest.mark.parametrize(
    "text", ["", "example.test", "169.254.1.1", "::ffff:169.254.1.1", "fe80::1", "::", "224.0.0.9"]
)
def test_what_is_no_pods_address(text):
    with pytest.raises(InputError, match="is no pod's address"):
        pod_address(text)


@pytest.mark.parametrize("text", ["10.244.1.7", "fd00::7"])
def test_a_pods_address(text):
    assert pod_address(text) == text
