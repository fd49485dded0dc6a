"""Prints the overview in tables that fit 80 columns."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from rich.console import Console
from rich.text import Text

from koordlet.api.errors import printable
from koordlet.api.names import CPU, MEMORY, RECLAIMED_RESOURCES
from koordlet.api.objects import T
from koordlet.api.quantity import short_name, show_amount, show_amounts
from koordlet.queues.overview import yunikorn
from koordlet.queues.overview.kueue import ClusterQueueRow, KueueOverview, LocalQueueRow, QuotaRow, WorkloadRow
from koordlet.queues.overview.summary import Overview
from koordlet.telemetry.tables import print_table

MAX_ITEMS = 50  # in one table
MAX_REASON_CHARS = 300
_OVER = "!"

Rows = Iterator[Sequence[str]]


def print_overview(console: Console, overview: Overview) -> None:
    if overview.kueue:
        _print_kueue(console, overview.kueue)
    if overview.yunikorn:
        _print_yunikorn(console, overview.yunikorn)
    for warning in overview.warnings:
        console.print(Text.assemble(("warning: ", "yellow"), printable(warning)), soft_wrap=True)


def _print_kueue(console: Console, kueue: KueueOverview) -> None:
    queues, waiting = kueue.cluster_queues, kueue.waiting_workloads
    _heading(console, f"Kueue ({kueue.api_version}). ClusterQueues: {len(queues)}. Waiting Workloads: {len(waiting)}.")
    headers: tuple[str, ...] = ("Flavor", "Resource", "Queue", "Reserved", "Quota", "Exists")
    _table(console, "Quota", headers, kueue.quotas, _quota_rows)
    headers = ("Name", "Cohort", "Checks", "Pending", "Reserving", "Admitted", "State")
    _table(console, "ClusterQueues", headers, queues, _cluster_queue_rows)
    headers = ("Name", "ClusterQueue", "Pending", "Reserving", "Admitted", "State")
    _table(console, "LocalQueues", headers, kueue.local_queues, _local_queue_rows)
    headers = ("Name", "Queue", "Waited", "Requests, and why it waits")
    _table(console, "Waiting Workloads", headers, waiting, _workload_rows)


def _quota_rows(row: QuotaRow) -> Rows:
    """Yield the total, and below it each queue's share if there are several."""
    shown = partial(show_amount, row.resource)
    names = [share.name if share.kind == "ClusterQueue" else f"cohort {share.name}" for share in row.shares]
    quota, several = f"{shown(row.quota)} {_OVER * row.overpromised}".strip(), len(names) > 1
    queue = "(all)" if several else names[0]
    yield row.flavor, short_name(row.resource), queue, shown(row.reserved), quota, shown(row.capacity)
    for name, share in zip(names, row.shares, strict=True) if several else ():
        yield "", "", name, shown(share.reserved), shown(share.quota), ""


def _cluster_queue_rows(row: ClusterQueueRow) -> Rows:
    counts = map(str, (row.pending, row.reserving, row.admitted))
    yield row.name, row.cohort, ", ".join(row.admission_checks), *counts, row.state


def _local_queue_rows(row: LocalQueueRow) -> Rows:
    yield row.name, row.cluster_queue, *map(str, (row.pending, row.reserving, row.admitted)), row.state


def _workload_rows(row: WorkloadRow) -> Rows:
    requests = show_amounts({"pods": row.pods, **row.requests})
    return _with_reasons((row.name, row.cluster_queue, _age(row.waited_seconds)), requests, row.reasons)


def _print_yunikorn(console: Console, scheduler: yunikorn.YuniKornOverview) -> None:
    health = {True: "is healthy", False: "is not healthy", None: "has no result of a health check"}[scheduler.healthy]
    _heading(console, f"YuniKorn {health}.")
    for partition in scheduler.partitions:
        _print_partition(console, partition)
    for kind, rows in (("User", scheduler.users), ("Group", scheduler.groups)):
        _table(console, f"{kind}s", (kind, "Queue", "Resource", "Used", "Limit"), rows, _usage_rows)


def _print_partition(console: Console, partition: yunikorn.PartitionRow) -> None:
    queues, nodes = partition.queues, partition.nodes
    # A node has many resources that no queue cares for, such as huge pages.
    wanted = {name for queue in queues for name in (*queue.allocated, *queue.pending, *queue.guaranteed)} - {"pods"}
    wanted |= {name for name in RECLAIMED_RESOURCES if partition.capacity.get(name)}
    wanted |= {name for queue in queues[1:] for name in queue.max}
    resources = sorted(wanted or {CPU, MEMORY})
    exists = show_amounts({name: partition.capacity.get(name, 0) for name in resources})
    schedulable = f"{sum(node.schedulable for node in nodes)} of {len(nodes)} nodes are schedulable"
    _heading(console, f"Partition {partition.name} is {partition.state}. {schedulable}, with {exists}.")

    def queue_rows(row: yunikorn.QueueRow) -> Rows:
        name = "  " * row.name.count(".") + row.name.rpartition(".")[2]
        name += "" if row.state == "Active" else f" ({row.state})"
        columns = (row.allocated, row.pending, row.guaranteed, row.max if row is not queues[0] else {})
        used = [each for each in resources if each in row.overpromised or any(each in column for column in columns)]
        return _by_resource([name], used, columns, row.overpromised)

    def node_rows(row: yunikorn.NodeRow) -> Rows:
        name = row.name if row.schedulable else f"{row.name} (unschedulable)"
        return _by_resource([name], resources, (row.capacity, row.allocated, row.occupied, row.available))

    _table(console, "Queues", ("Queue", "Resource", "Allocated", "Pending", "Guaranteed", "Max"), queues, queue_rows)
    headers = ("Name", "Queue", "State", "Pending, and why it waits")
    _table(console, "Applications", headers, partition.applications, _application_rows)
    _table(console, "Nodes", ("Node", "Resource", "Capacity", "Allocated", "Occupied", "Available"), nodes, node_rows)


def _application_rows(row: yunikorn.ApplicationRow) -> Rows:
    return _with_reasons((row.name, row.queue.removeprefix("root."), row.state), show_amounts(row.pending), row.reasons)


def _usage_rows(row: yunikorn.UsageRow) -> Rows:
    resources = sorted((row.used.keys() - {"pods"}) | row.max.keys())
    return _by_resource([row.name, row.queue], resources, (row.used, row.max))


def _by_resource(
    heading: Sequence[str], resources: Sequence[str], columns: Sequence[Mapping[str, int]], flagged: Sequence[str] = ()
) -> Rows:
    """Yield a line for each resource, with the heading on the first."""
    for resource in resources or [""]:
        amounts = (show_amount(resource, column[resource]) if resource in column else "" for column in columns)
        yield *heading, f"{short_name(resource)} {_OVER * (resource in flagged)}".strip(), *amounts
        heading = [""] * len(heading)


def _table(
    console: Console, title: str, headers: Sequence[str], items: Sequence[T], rows_of: Callable[[T], Rows]
) -> None:
    if len(items) > MAX_ITEMS:
        title += f" (the first {MAX_ITEMS} of {len(items)}; -o json has all)"
    print_table(console, title, headers, (row for item in items[:MAX_ITEMS] for row in rows_of(item)))


def _heading(console: Console, line: str) -> None:
    console.print(Text(printable(line)), end="\n\n")


def _with_reasons(heading: Sequence[str], amounts: str, reasons: Iterable[str]) -> Rows:
    """Put the reasons below the amounts, as a column of their own would have a few words to the line."""
    why = "; ".join(reasons)
    why = why if len(why) <= MAX_REASON_CHARS else f"{why[:MAX_REASON_CHARS]}..."
    yield *heading, amounts or why
    if amounts and why:
        yield *[""] * len(heading), why


def _age(seconds: int) -> str:
    """Format an age in the largest unit of which there are two."""
    unit_s, unit = next((each for each in ((86400, "d"), (3600, "h"), (60, "m")) if seconds >= 2 * each[0]), (1, "s"))
    return f"{seconds // unit_s}{unit}"
