"""Why a YuniKorn application waits. The scheduler logs some causes with each pod, and is silent on the others."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache

from koordlet.api.names import CPU
from koordlet.api.quantity import short_name, show_amount
from koordlet.queues.yunikorn.responses import Application, Ask, Node, Queue, QueueUsage

_Shape = tuple[tuple[str, int], ...]  # what one pod asks for
_Usage = Mapping[tuple[str, str], QueueUsage]  # by user and queue


class WaitReasons:
    def __init__(self, queues: Iterable[Queue], nodes: Iterable[Node], usage: _Usage) -> None:
        self._queues = {queue.path: queue for queue in queues}
        self._room = [node.available for node in nodes if node.schedulable]
        self._max: Counter[str] = Counter()  # the most that any one node has free
        for free in self._room:
            self._max |= Counter(free)
        self._usage = usage
        self._shortage = cache(self._find_shortage)  # many pods are alike, and a search may visit every node

    def reasons(self, app: Application) -> tuple[str, ...]:
        if app.rejected_message:
            return (app.rejected_message,)
        if not app.requests:
            return ()
        causes = [
            *self._too_many_applications(app),
            *map(_logged_cause, app.requests),
            *(self._shortage(tuple(sorted(ask.resource.items()))) for ask in app.requests),
        ]
        unplaced = Counter(ask.task_group_name for ask in app.requests if ask.placeholder)
        gangs = [f"task group {group} lacks {count} of its placeholders" for group, count in sorted(unplaced.items())]
        return (*gangs, *dict.fromkeys(filter(None, causes))) or ("YuniKorn gives no reason",)

    def _too_many_applications(self, app: Application) -> Iterator[str]:
        """Yield the limits on running applications that hold this one back. They apply only until it begins to run."""
        path = app.queue_name if app.application_state == "Accepted" else ""
        while path:
            queue, use = self._queues.get(path), self._usage.get((app.user, path))
            if queue and app.id not in queue.allocating_accepted_apps:
                running = queue.running_apps + len(queue.allocating_accepted_apps)
                if 0 < queue.max_running_apps <= running:
                    yield f"queue {path} is at its limit of running applications ({queue.max_running_apps})"
            if use and app.id not in (own := use.running_applications) and 0 < use.max_applications <= len(own):
                yield f"user {app.user} is at the limit of running applications in {path} ({use.max_applications})"
            path = path.rpartition(".")[0]

    def _find_shortage(self, shape: _Shape) -> str:
        if not self._room:
            return "no node is schedulable"
        for name, amount in shape:
            if amount > (most := self._max[name]):
                resource = CPU if name == "vcore" else short_name(name)
                needed, found = show_amount(resource, amount), show_amount(resource, most)
                return f"a pod needs {needed} of {resource}, and no node has more than {found} free"
        fits = any(all(free.get(name, 0) >= amount for name, amount in shape if amount > 0) for free in self._room)
        return "" if fits else "no one node has all that a pod needs"


def _logged_cause(ask: Ask) -> str:
    """Return the latest entry in a pod's log. Skip those on preemption, which follow the cause and would hide it."""
    causes = [entry for entry in ask.allocation_log if not entry.message.startswith("Preemption")]
    return max(causes, key=lambda entry: entry.last_occurrence).message if causes else ""
