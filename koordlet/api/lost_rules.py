"""Detects when the annotationRules that an operator wrote are not those that the agent has read."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from koordlet.api.annotation_rules import KEY
from koordlet.api.documents import MAX_DEPTH, Document, deeper_than, nearest, parse_json
from koordlet.api.errors import InputError

_WORD = re.compile(r"[\w-]{12,20}")  # about as long as the key
_MAX_WORDS_COMPARED = 2000


def rules_are_lost(written: object, read: Document) -> bool:
    """Return whether a layer, as text or parsed, has rules that are missing from `read`, its version in force.

    One comparison finds a misspelt key, field or value, rules at the wrong depth, and a layer that is broken elsewhere.
    """
    text = written if isinstance(written, str) else ""
    try:
        written = parse_json(text) if text else written
    except InputError:
        return any(_rules_in(read)) or _is_mentioned(text)
    if deeper_than(written, MAX_DEPTH):
        return not text or _is_mentioned(text)
    return not Counter(map(repr, _rules_in(written))) <= Counter(map(repr, _rules_in(read)))


def _is_mentioned(text: str) -> bool:
    words = (found[0] for found in islice(_WORD.finditer(text), _MAX_WORDS_COMPARED))
    return KEY.lower() in text.lower() or any(map(_is_the_key, words))


def _is_the_key(word: str) -> bool:
    return bool(_WORD.fullmatch(word) and nearest(word, [KEY], 0.85))


def _rules_in(value: object) -> Iterator[object]:
    """Yield whatever stands under a key like ours, or has the fields of a rule."""
    if isinstance(value, list):
        for item in value:
            yield from _rules_in(item)
    elif isinstance(value, dict):
        if {"namespaces", "default"} <= value.keys():
            yield _plain([value])
        for key, item in value.items():
            if _is_the_key(str(key)):
                yield from [_plain(item)] if item else ()
            else:
                yield from _rules_in(item)


def _plain(value: object) -> object:
    """Normalize what reading a valid layer changes: the case of keys, and empty values."""
    if isinstance(value, dict):
        kept = {str(key).lower(): _plain(item) for key, item in value.items() if item not in (None, "", [])}
        return dict(sorted(kept.items()))
    return list(map(_plain, value)) if isinstance(value, list) else value
