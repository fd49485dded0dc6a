import random
from fractions import Fraction

import pytest

from koordlet.api.errors import InputError
from koordlet.api.quantity import parse_amount, parse_quantity, show_bytes


@pytest.mark.parametrize(
    ("resource", "text", "amount"),
    [
        pytest.param("cpu", "1.2", 1200, id="cpu is in millicores"),
        pytest.param("cpu", "100u", 1, id="rounded up"),
        pytest.param("cpu", 0.07, 70, id="a YAML float is exact"),
        pytest.param("cpu", "+.5", 500, id="sign and bare fraction"),
        pytest.param("memory", "1.5Gi", 1_610_612_736, id="binary suffix"),
        pytest.param("memory", "129e6", 129_000_000, id="exponent"),
        pytest.param("memory", "1E", 10**18, id="a lone E is exa"),
        pytest.param("memory", "9e999", 2**63 - 1, id="capped at int64"),
        pytest.param("memory", "70e1695", 2**63 - 1, id="the API server stores any exponent"),
        pytest.param("memory", "1e2147483647", 2**63 - 1, id="up to 32 bits"),
        pytest.param("cpu", "1e-2147483648", 1, id="however small, it is rounded up"),
        pytest.param("memory", "1e4294967299", 1000, id="Kubernetes drops an exponent's higher bits"),
        pytest.param("memory", "1e-4294967293", 1000, id="and its sign with them"),
        pytest.param("cpu", "1e000000000000", 1000, id="the API server keeps an exponent's zeros"),
        pytest.param("cpu", "0e2147483647", 0, id="zero stays zero"),
        pytest.param("memory", "9" * 10_000, 2**63 - 1, id="and any number of digits"),
        pytest.param("memory", "1." + "0" * 10_000 + "1Ki", 1025, id="of which the last still rounds up"),
        pytest.param("kubernetes.io/batch-cpu", "1k", 1000, id="batch-cpu is a plain count"),
        pytest.param("kubernetes.io/batch-cpu", "500m", 1, id="so 500m of it is one millicore"),
    ],
)
def test_amount(resource, text, amount):
    assert parse_amount(resource, text) == amount


@pytest.mark.parametrize(
    "value",
    ["", ".", "Gi", "1K", "1GB", "1 Gi", "1,5", "1e3Gi", "1e", "-1", "-1e999", "nan", "\u0661", "\ud800", True, []],
    ids=ascii,
)
def test_bad_amount_is_refused_in_a_short_plain_message(value):
    with pytest.raises(InputError, match=r"^[ -~]{1,120}$"):
        parse_amount("memory", value)


def test_a_quantity_is_its_digits_times_its_suffix():
    scales = {"n": Fraction(1, 10**9), "m": Fraction(1, 1000), "": 1, "k": 1000, "T": 10**12, "Ki": 1024, "Ei": 2**60}
    scales |= {"e4": 10_000, "E-2": Fraction(1, 100)}
    rng = random.Random(1)
    for _ in range(2000):
        whole, thousandths, suffix = rng.randrange(10**12), rng.randrange(1000), rng.choice(list(scales))

        parsed = parse_quantity(f"{whole}.{thousandths:03}{suffix}")

        assert parsed == (whole + Fraction(thousandths, 1000)) * scales[suffix]


@pytest.mark.parametrize(("count", "text"), [(1023, "1023"), (1536, "1.5Ki"), (2**30, "1Gi"), (-(2**21), "-2Mi")])
def test_bytes_for_people(count, text):
    assert show_bytes(count) == text
