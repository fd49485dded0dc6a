"""Prints the results of `requests` and `fit` as tables."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from koordlet.api.errors import printable
from koordlet.api.quantity import show_amounts
from koordlet.queues.requests import PodSetRequests
from koordlet.telemetry.tables import print_table

if TYPE_CHECKING:  # `requests` needs no API client
    from koordlet.queues.fit import Fit

_MAX_NODES_NAMED = 8


def print_requests(console: Console, pod_sets: Sequence[PodSetRequests]) -> None:
    rows = []
    total: Counter[str] = Counter()
    for each in pod_sets:
        together = {resource: amount * each.count for resource, amount in each.requests.items()}
        total.update(together)
        rows.append((each.name, str(each.count), show_amounts(each.requests) or "nothing", show_amounts(together)))
    if len(rows) > 1:
        rows.append(("Total", str(sum(each.count for each in pod_sets)), "", show_amounts(dict(sorted(total.items())))))
    print_table(console, "Requests", ("Pod set", "Pods", "Each", "Together"), rows)


def print_fit(console: Console, fit: "Fit") -> None:
    rows = [
        (s.name, f"{s.placed} of {s.count}", show_amounts(s.requests), ", ".join(s.flavors), _where(s.nodes))
        for s in fit.pod_sets
    ]
    short = any(each.placed < each.count for each in fit.pod_sets)
    title = "It fits" if fit.fits else "It does not fit" if short else "It may not fit, as something was left out"
    print_table(console, title, ("Pod set", "Placed", "Each", "Flavors", "Where"), rows)
    lines = list(fit.reasons)
    if smaller := fit.smaller:
        line = f"It would fit with {smaller.name} cut to {smaller.count}"
        if minimum := smaller.min_count:
            line += f", which {'is below' if smaller.count < minimum else 'meets'} its minimum of {minimum}"
        lines.append(f"{line}.")
    for line in (*lines, f"Not checked: {', '.join(fit.unchecked)}."):
        console.print(Text(printable(line)), soft_wrap=True)


def _where(nodes: Mapping[str, int]) -> str:
    named = [f"{count} on {name}" for name, count in list(nodes.items())[:_MAX_NODES_NAMED]]
    more = len(nodes) - len(named)
    return ", ".join(named) + (f", and {more} more nodes" if more else "")
