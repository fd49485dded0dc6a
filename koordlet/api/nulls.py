"""Reads a `null` in an object as Go does: like a field that is absent.

The API server sends one for an empty list that lacks `omitempty`, such as a LimitRange's `limits`, and keeps those in
a custom resource's free-form parts, such as a Reservation's template.
"""

from contextlib import suppress
from typing import Any

import msgspec

from koordlet.api.errors import InputError
from koordlet.api.objects import T, decode_json


def decode_object(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    """Decode an object. Nulls are rare, so they are taken out only when one is in the way."""
    try:
        return decode_json(data, kind)
    except InputError as error:
        if "got `null`" in str(error):
            with suppress(RecursionError):
                return decode_json(msgspec.json.encode(_without_nulls(decode_json(data, dict[str, Any]))), kind)
        raise


def _without_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value if item is not None] if isinstance(value, list) else value
