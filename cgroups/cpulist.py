"""CPU lists such as `0-3,8`. A set of CPUs is held as the kernel holds it: one bit for each."""

import re

MAX_CPUS = 8192  # the largest NR_CPUS that Linux can be built with

_SPAN = re.compile(r"(\d{1,5})(?:-(\d{1,5}))?", flags=re.ASCII)


def parse_cpu_list(text: str) -> int:
    mask = 0
    for part in filter(None, map(str.strip, text.split(","))):
        match = _SPAN.fullmatch(part)
        if not match:
            raise ValueError("not a CPU list such as 0-3,8")
        first, last = int(match[1]), int(match[2] or match[1])
        if not first <= last < MAX_CPUS:
            raise ValueError(f"{part} is not a rising range of CPUs below {MAX_CPUS}")
        mask |= (1 << last + 1) - (1 << first)
    return mask


def cpus_in(mask: int) -> list[int]:
    return [cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1]


def render_cpu_list(mask: int) -> str:
    runs = (run.span() for run in re.finditer("1+", f"{mask:b}"[::-1]))
    return ",".join(str(first) if end - first == 1 else f"{first}-{end - 1}" for first, end in runs)
