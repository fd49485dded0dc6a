"""Splitting a list, and skipping what is nested too deep. The standard library's parser says what is right."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from koordlet.api.errors import InputError
from koordlet.api.objects import Named, decode_json
from koordlet.kube.json_list import JsonList

TEXTS = st.text('[]{},:"\\ aé😀\n')
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**6), 10**6) | st.floats(-1e30, 1e30) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS | st.just("items"), inner, max_size=3),
    max_leaves=8,
)


def pieces(data, size):
    return (data[start : start + size] for start in range(0, len(data), size))


@given(
    members=st.fixed_dictionaries({"items": st.lists(VALUES, max_size=4), "metadata": VALUES, "kind": VALUES}),
    order=st.permutations(["items", "metadata", "kind"]),
    indent=st.sampled_from([None, 2]),
    escaped=st.booleans(),
    size=st.integers(1, 40),
)
def test_any_list_in_any_pieces(members, order, indent, escaped, size):
    separators = None if indent else (",", ":")
    text = json.dumps({key: members[key] for key in order}, indent=indent, separators=separators, ensure_ascii=escaped)
    page = JsonList(pieces(text.encode() + b"\n", size))

    assert [json.loads(bytes(item)) for item in page] == members["items"]
    assert json.loads(bytes(page.metadata)) == members["metadata"]


def test_a_list_that_is_cut_anywhere_is_not_a_shorter_one():
    data = b'{"metadata": {}, "items": [{"a": "]}"}, {"b": 12}]}'

    for end in range(len(data)):
        with pytest.raises(InputError):
            list(JsonList(pieces(data[:end], 5)))


@pytest.mark.parametrize("items", ["[{} {}]}", "[{},]}", "[,{}]}", "{}}", "nil}", "[]} x", "[{]}]}"])
def test_a_malformed_list(items):
    with pytest.raises(InputError):
        list(JsonList(iter([b'{"metadata": {}, "items": ' + items.encode()])))


def test_null_is_no_items():
    assert list(JsonList(iter([b'{"items": null, "metadata": {}}']))) == []


@pytest.mark.parametrize("depth", [*range(850, 1001, 10), 10_000])
def test_depth_in_a_field_that_is_not_read_spoils_nothing(depth):
    """Python's limit is 1,000 less the caller's own depth, so near it one reader may pass what the next cannot."""
    deep = b'{"a}\\"[": ' * depth + b"{}" + b"}" * depth
    data = b'{"items": [{"one": %s, "name": "a", "two": [%s]}, {"name": "b"}]}' % (deep, deep)

    assert [decode_json(item, Named).name for item in JsonList(pieces(data, 4096))] == ["a", "b"]
