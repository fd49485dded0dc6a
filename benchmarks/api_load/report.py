"""Figures from the log of a fleet."""

from collections import Counter

from benchmarks.api_load.fleet import Log

LARGE_CLUSTER = 5000
_SLOT_S = 5


def idle(log: Log, agents: int, from_s: float, to_s: float) -> float:
    """Returns the requests of one node in a minute."""
    node_minutes = agents * (to_s - from_s) / 60
    verbs = Counter(each.verb for each in log.requests if from_s <= each.at_s < to_s)
    seconds = Counter(int(each.at_s) for each in log.requests if from_s <= each.at_s < to_s)
    sizes: Counter[str] = Counter()
    for at_s, what, size in log.received:
        sizes[what] += size if from_s <= at_s < to_s else 0
    rate, size_kb = verbs.total() / node_minutes, sizes.total() / node_minutes / 1000
    print(f"\nIdle for {to_s - from_s:.0f} s; the busiest second had {max(seconds.values(), default=0)} requests")
    print(f"  A node's requests a minute: {rate:.2f} ({_shares(verbs, node_minutes)})")
    print(f"  A node's kB a minute: {size_kb:.2f} ({_shares(sizes, node_minutes * 1000)})")
    scale = LARGE_CLUSTER / 60
    print(f"  {LARGE_CLUSTER} nodes: {rate * scale:.0f} requests and {size_kb * scale:.0f} kB a second")
    return rate


def rush(title: str, log: Log, agents: int, from_s: float, current_s: list[float]) -> None:
    """`current_s` is when each agent that came back did so."""
    requests = [each for each in log.requests if each.at_s >= from_s]
    seconds = Counter(int(each.at_s - from_s) for each in requests)
    slots = Counter(int((each.at_s - from_s) / _SLOT_S) for each in requests)
    outcomes = Counter(f"{each.verb} {each.status}" for each in requests)
    size_mb = sum(size for at_s, _, size in log.received if at_s >= from_s) / 1e6
    peak, times_s = max(seconds.values()), sorted(at_s - from_s for at_s in current_s)
    print(f"\n{title}")
    print(f"  {len(requests)} requests ({', '.join(f'{n} {what}' for what, n in outcomes.most_common())})")
    print(f"  Received {size_mb:.1f} MB. The busiest second had {peak} requests, or {peak / agents:.2f} a node")
    print(f"  A second, by {_SLOT_S} s:", *(round(slots[slot] / _SLOT_S) for slot in range(max(slots) + 1)))
    if times_s:
        half_s, all_s = times_s[len(times_s) // 2], times_s[-1]
        print(f"  {len(times_s)} are current: half after {half_s:.1f} s, all after {all_s:.1f} s")


def _shares(counts: Counter[str], per: float) -> str:
    return ", ".join(f"{what} {count / per:.2f}" for what, count in counts.most_common() if count)
