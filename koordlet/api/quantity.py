"""Kubernetes quantities such as `1500m`, `2Gi` and `1e3`, as exact numbers."""

import math
import re
from collections.abc import Mapping
from decimal import ROUND_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache

from koordlet.api.errors import InputError, quoted

MAX_AMOUNT = 2**63 - 1  # Kubernetes caps quantities here too
_MAX_CACHED_CHARS = 32

_NUMBER = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)"
_QUANTITY = re.compile(rf"({_NUMBER})(?:[eE]([+-]?)0*(\d{{1,19}})|([KMGTPE]i|[numkMGTPE])?)", flags=re.ASCII)
# The API server admits any number of digits and any exponent, and a pod that cannot be read would go without limits.
# So a number is brought into bounds that are too wide to change an amount.
_WITHIN_BOUNDS = Context(prec=100, rounding=ROUND_UP, Emin=-100, Emax=100, traps=[])
_HUGE = Decimal("1e100")
_SCALES: dict[str | None, Fraction] = {
    None: Fraction(1),
    **{suffix: Fraction(1, 1000**power) for power, suffix in enumerate("mun", 1)},
    **{suffix: Fraction(1000**power) for power, suffix in enumerate("kMGTPE", 1)},
    **{f"{suffix}i": Fraction(1024**power) for power, suffix in enumerate("KMGTPE", 1)},
}


def parse_quantity(value: object) -> Fraction:
    """Parse a quantity. Numbers are accepted too, as YAML and JSON may give one."""
    text = str(value).strip() if isinstance(value, str | int | float) else ""
    if not (match := _QUANTITY.fullmatch(text)):
        raise InputError(f"{quoted(value)} is not a quantity such as 500m, 2 or 4Gi")
    mantissa, sign, digits, suffix = match.groups()
    # Kubernetes keeps only 32 bits of an exponent, yet stores the text: the scheduler counts 1e4294967299 as 1000.
    exponent = (int(sign + digits) + 2**31) % 2**32 - 2**31 if digits else 0
    number = _WITHIN_BOUNDS.create_decimal(f"{mantissa}e{exponent}")
    return Fraction(number if number.is_finite() else _HUGE.copy_sign(number)) * _SCALES[suffix]


def parse_amount(resource: str, value: object) -> int:
    """Return millicores for `cpu`, and whole units for every other resource, rounded up."""
    is_short_text = isinstance(value, str) and len(value) <= _MAX_CACHED_CHARS
    return (_cached_amount if is_short_text else _amount)(value, 1000 if resource == "cpu" else 1)


def _amount(value: object, units: int) -> int:
    quantity = parse_quantity(value)
    if quantity < 0:
        raise InputError(f"{quoted(value)} is negative")
    return min(math.ceil(quantity * units), MAX_AMOUNT)


# Exact arithmetic is most of the cost of reading a pod, and a cluster uses the same few quantities over and over.
_cached_amount = lru_cache(maxsize=4096)(_amount)


def spelt_amount(resource: str, amount: int) -> str:
    """Return the exact quantity as the API server stores it, so that what is read back is the same text."""
    if resource == "cpu" and amount % 1000:
        return f"{amount}m"
    amount //= 1000 if resource == "cpu" else 1
    binary = resource.endswith("memory") and not amount % 1024
    base, suffixes = (1024, [f"{each}i" for each in "KMGTPE"]) if binary else (1000, list("kMGTPE"))
    powers = (power for power in range(len(suffixes), 0, -1) if amount and not amount % base**power)
    return next((f"{amount // base**power}{suffixes[power - 1]}" for power in powers), str(amount))


def show_bytes(count: int) -> str:
    """Format a size with at most four digits and a binary suffix."""
    for power, suffix in ((4, "Ti"), (3, "Gi"), (2, "Mi"), (1, "Ki")):
        if abs(count) >= 1024**power:
            return f"{count / 1024**power:.4g}{suffix}"
    return str(count)


def show_amount(resource: str, amount: int) -> str:
    if resource.endswith("cpu"):
        return f"{amount}m"
    return show_bytes(amount) if resource.endswith(("memory", "storage")) or "hugepages" in resource else str(amount)


def short_name(resource: str) -> str:
    return resource.removeprefix("kubernetes.io/")


def show_amounts(amounts: Mapping[str, int]) -> str:
    return ", ".join(f"{short_name(name)} {show_amount(name, n)}" for name, n in amounts.items())
