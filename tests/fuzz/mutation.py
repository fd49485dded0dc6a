"""Odd variants of a sound input. Whole words are swapped, so that most variants get past the syntax check."""

import json
import re

TEXTS = (
    *("", " ", ".", "..", "/", "../../..", "a/../../b", "/etc/passwd", "\\", '"', "%s%n", "{0}", "[/bold]", "a" * 300),
    *("\x00", "\n", "\r\n", "\t", "\x1c5", "\x85", "\u2028", "\x1b[2J", "\u202e", "\ufeff", "\u0661"),
    *("\u00b2", "\U0001f4a5"),
    *('\ntime=0 level=error msg="forged"', '" forged="1', '"} 1\nforged{a="', '\\"} 1\nforged 1\n# ', "\ud800"),
    *("true", "auto", "none", "BE", "LS", "LSE", "SYSTEM", "0-8191", "3-1", "0-15", "1e999", "8Ei", "1n", "2562048h"),
)  # fmt: skip
NUMBERS = (
    *("0", "1", "-1", "2", "12", "100", "101", "1000", "-1000", "10000", "8192", "0.5", "-0.0", "1e308", "1e999"),
    *(str(n) for n in (2**31, 2**32, 2**44, 2**63 - 1, 2**63, -(2**63), 2**64, 10**30, 10**400)),
    *("9" * 5000, "NaN", "nan", "Infinity", "inf", "0x10", "010", "-01", "1_0", "max"),
)
MARKS = (
    *("null", "true", "[]", "{}", "[[]]", '{"a":{}}', "[" * 40 + "]" * 40, "[" * 2000, ",", ":", "-", "=", ";", "e"),
    *("&a ", "*a", "<<: ", "!!binary ", "!!str ", "? ", "\n---\n", "\n  ", "- ", "|", "#"),
)
ODD_WORDS = tuple(word.encode(errors="surrogatepass") for word in (*TEXTS, *NUMBERS, *MARKS))

_WORD = re.compile(rb'"(?:[^"\\\n]|\\.)*"|[\w.]+|.', flags=re.DOTALL)


def mutate(data, rng):
    words = _WORD.findall(data) or [b""]
    for _ in range(rng.choice((1, 1, 2, 4))):
        at = rng.randrange(len(words))
        if rng.random() < 0.7:
            # A key of JSON is left alone: an unknown one is only skipped.
            values = [i for i, word in enumerate(words) if len(word) > 1 or word.isalnum()]
            at = rng.choice([i for i in values if words[i + 1 : i + 2] != [b":"]] or [at])
            words[at] = _like(words[at], rng)
        else:
            end = rng.randint(at, len(words))
            odd = rng.choice(ODD_WORDS)
            edits = (b"", odd, words[at] + odd, words[at] + b"".join(words[at:end]), rng.choice(words))
            words[at] = rng.choice(edits)
    return b"".join(words)


def _like(word, rng):
    if rng.random() < 0.2:
        return rng.choice(ODD_WORDS)
    if word.startswith(b'"'):
        return json.dumps(rng.choice(TEXTS + NUMBERS)).encode()
    return rng.choice(NUMBERS).encode()
