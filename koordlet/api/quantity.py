"""Kubernetes quantities such as `1500m`, `2Gi` and `1e3`, as exact numbers."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

from koordlet.api.errors import InputError, quoted

MAX_AMOUNT = 2**63 - 1  # Kubernetes caps quantities here too
MAX_QUANTITY_CHARS = 64

_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[eE]([+-]?\d{1,3})|([KMGTPE]i|[numkMGTPE])?)", flags=re.ASCII)
_SCALES: dict[str | None, Fraction] = {
    None: Fraction(1),
    **{suffix: Fraction(1, 1000**power) for power, suffix in enumerate("mun", 1)},
    **{suffix: Fraction(1000**power) for power, suffix in enumerate("kMGTPE", 1)},
    **{f"{suffix}i": Fraction(1024**power) for power, suffix in enumerate("KMGTPE", 1)},
}


def parse_quantity(value: object) -> Fraction:
    """YAML and JSON may hand a quantity over as a number, so numbers are accepted too."""
    text = str(value).strip() if isinstance(value, str | int | float) else ""
    match = _QUANTITY.fullmatch(text) if len(text) <= MAX_QUANTITY_CHARS else None
    if not match:
        raise InputError(f"{quoted(value)} is not a quantity such as 500m, 2 or 4Gi")
    number, exponent, suffix = match.groups()
    return Fraction(number) * (Fraction(10) ** int(exponent) if exponent else _SCALES[suffix])


def parse_amount(resource: str, value: object) -> int:
    """Millicores for `cpu`, whole units for every other resource, rounded up."""
    is_short_text = isinstance(value, str) and len(value) <= MAX_QUANTITY_CHARS
    return (_remembered_amount if is_short_text else _amount)(value, 1000 if resource == "cpu" else 1)


def _amount(value: object, units: int) -> int:
    quantity = parse_quantity(value)
    if quantity < 0:
        raise InputError(f"{quoted(value)} is negative")
    return min(math.ceil(quantity * units), MAX_AMOUNT)


# Exact arithmetic is most of the cost of reading a pod, and a cluster uses the same few quantities over and over.
_remembered_amount = lru_cache(maxsize=4096)(_amount)


def show_bytes(count: int) -> str:
    """For people: three or four digits and a binary suffix."""
    for power, suffix in ((4, "Ti"), (3, "Gi"), (2, "Mi"), (1, "Ki")):
        if abs(count) >= 1024**power:
            return f"{count / 1024**power:.4g}{suffix}"
    return str(count)


def show_amount(resource: str, amount: int) -> str:
    if resource.endswith("cpu"):
        return f"{amount}m"
    return show_bytes(amount) if resource.endswith(("memory", "storage")) or "hugepages" in resource else str(amount)


def show_amounts(amounts: Mapping[str, int]) -> str:
    return ", ".join(f"{name.removeprefix('kubernetes.io/')} {show_amount(name, n)}" for name, n in amounts.items())
