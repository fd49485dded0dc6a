"""Properties of the parsers of single values. Each oracle is written apart from the parser that it judges."""

import json
import math
import re
from fractions import Fraction

from cgroups.cpulist import cpus_in, parse_cpu_list, render_cpu_list
from cgroups.knobs import KNOBS
from cgroups.schemata import parse_schemata, render_schemata
from koordlet.api.durations import parse_duration_s, render_duration
from koordlet.api.errors import InputError
from koordlet.api.objects import decode_json
from koordlet.api.quantity import parse_amount
from koordlet.api.selectors import LabelSelector
from koordlet.cli import go_values

INT64 = 2**63 - 1
_POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
# As the API server writes a quantity back. It has no limit on the digits, and 64 bits for the exponent.
_STORED_QUANTITY = re.compile(r"[0-9]+([KMGTPE]i|[numkMGTPE]|e-?0*[0-9]{1,18})?")


def text_of(data):
    return data.decode(errors="replace")


def quantity(resource, data):
    text = text_of(data).strip()
    try:
        amount = parse_amount(resource, text)
    except InputError:
        assert not _STORED_QUANTITY.fullmatch(text), "a pod that the API server admits would be unreadable"
        raise
    assert 0 <= amount <= INT64
    if len(text) > 1000 or re.search(r"[eE][+-]?[0-9]{5}", text):
        return  # too much for exact arithmetic
    number = text.rstrip("numkKMGTPEi")
    suffix = text.removeprefix(number)
    scale = 1024 ** ("KMGTPE".index(suffix[0]) + 1) if "i" in suffix else Fraction(10) ** _POWERS_OF_TEN[suffix]
    assert amount == min(math.ceil(Fraction(number) * scale * (1000 if resource == "cpu" else 1)), INT64)


def duration(_place, data):
    seconds = parse_duration_s(text_of(data))
    assert abs(seconds) <= 2**63 / 1e9
    assert parse_duration_s(render_duration(int(abs(seconds)))) == int(abs(seconds))


def cpu_list(_place, data):
    text = text_of(data)
    mask = parse_cpu_list(text)
    spans = [[int(end) for end in part.split("-")] for part in "".join(text.split()).split(",") if part]
    assert set(cpus_in(mask)) == {cpu for span in spans for cpu in range(span[0], span[-1] + 1)}
    assert mask.bit_length() <= 8192
    assert parse_cpu_list(render_cpu_list(mask)) == mask


def knob(name, data):
    each = KNOBS[name]
    value = each.parse(text_of(data).strip())
    assert each.parse(each.render(value)) == value


def schemata(_place, data):
    lines = parse_schemata(text_of(data))
    assert parse_schemata(render_schemata(lines)) == lines


def selector(_place, data):
    parsed, document = decode_json(data, LabelSelector), json.loads(text_of(data), parse_int=str)
    for labels in ({}, {"pool": "a"}, {"pool": "a", "zone": "b"}, {"pool": "a", "zone": ""}):
        verdicts = [labels.get(key) == value for key, value in document.get("matchLabels", {}).items()]
        verdicts += [_holds(each, labels) for each in document.get("matchExpressions", [])]
        assert parsed.matches(labels) == all(verdicts)


def _holds(requirement, labels):
    key, values = requirement.get("key"), requirement.get("values", [])
    by_operator = {
        "In": values and labels.get(key) in values,
        "NotIn": values and labels.get(key) not in values,
        "Exists": not values and key in labels,
        "DoesNotExist": not values and key not in labels,
    }
    return key and by_operator.get(requirement.get("operator"))


def go_flag(kind, data):
    value = getattr(go_values, f"parse_{kind}")(text_of(data))
    match kind:
        case "int":
            assert -INT64 - 1 <= value <= INT64
            assert go_values.parse_int(hex(value)) == value
        case "float":
            assert math.isfinite(value)
        case "switches":
            assert go_values.parse_switches(",".join(f"{name}={on}" for name, on in value)) == value
        case "address":
            assert 0 <= value[1] < 2**16
