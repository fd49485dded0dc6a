"""Publishes reclaimed capacity in the Node's status."""

import json
import logging
import math
import random
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from koordlet.api import kinds, names
from koordlet.api.names import MANAGER_LEASE, NAMESPACE, ORIGIN_ALLOCATABLE, PUBLISHED_BY_AGENT, RECLAIMED_RESOURCES
from koordlet.api.notices import Notice, Reason, Subject
from koordlet.api.objects import Node
from koordlet.kube.client import Client
from koordlet.kube.election import has_leader
from koordlet.kube.errors import ApiError, ForbiddenError
from koordlet.kube.pacing import Backoff, Retries
from koordlet.model.cluster import ExtendedResources

LEASE_INTERVAL_S = 300
CACHE_LAG_S = 10
RAISE_EVERY_S = 30  # each raise may be followed by falls, which cannot wait
QUICK_RETRIES = 3  # within one sync, as `run --once` has no second
MAX_QUICK_WAIT_S = 3
# Near zero, noise alone would pass any relative threshold every few seconds.
_NOISE = {names.BATCH_CPU: 50, names.MID_CPU: 50, names.BATCH_MEMORY: 50 * 2**20, names.MID_MEMORY: 50 * 2**20}

_ANNOTATIONS = (ORIGIN_ALLOCATABLE, PUBLISHED_BY_AGENT)
_LEASE_FORBIDDEN = Notice(
    Reason.FORBIDDEN,
    f"batch capacity is left as it is: the agent may not get the Lease {NAMESPACE}/{MANAGER_LEASE}, so it cannot "
    "tell whether koord-manager publishes it",
    remedy="Grant get on that Lease, or set --publish-capacity=always.",
)
_READ_ONLY = {"never": "--publish-capacity is never", "dry-run": "this is a dry run"}

log = logging.getLogger(__name__)


class _Status(Struct, frozen=True):
    """The part of a Node that the publisher writes. None is absent, which is also how a patch deletes."""

    capacity: Mapping[str, int | None]
    allocatable: Mapping[str, int | None]
    annotations: Mapping[str, str | None]


class CapacityPublisher:
    def __init__(
        self,
        client: Client,
        node_name: str,
        mode: Literal["auto", "always", "never", "dry-run"],
        clock: Callable[[], float] = time.monotonic,
        pace: float | None = None,
    ) -> None:
        """Scale the intervals by `pace`. Each agent draws its own, so that those that start together drift apart."""
        self._pace = pace or random.uniform(0.9, 1)
        self.yielding = False
        self.failed = False  # a write is due, and could not be made
        self._manager_live = False
        self._client = client
        self._path = kinds.NODE.path(node_name, "status")
        self._mode = mode
        self._clock = clock
        self._notices: tuple[Notice, ...] = ()
        self._retries = Retries(clock)
        self._lease_read_at_s = self._written_at_s = -math.inf
        self._held: Mapping[str, int] = {}  # the most that pods have held since the Node was last up to date
        self._origin: Mapping[str, int] = {}  # as last written
        self._raised_at_s = -math.inf
        self._written: _Status | None = None
        self._written_over: Node | None = None
        self._outdated: deque[_Status] = deque(maxlen=8)  # what the cache may show until our writes reach it

    @property
    def writes(self) -> bool:
        return self._mode not in _READ_ONLY and not self.yielding

    def allow_raise(self) -> None:
        """Let the next raise go at once, as an operator waits for it."""
        self._raised_at_s = -math.inf

    def sync(
        self, node: Node, offer: ExtendedResources, held: Mapping[str, int] | None = None, *, at_once: bool = False
    ) -> tuple[Notice, ...]:
        """Publish the offer if it is due, but never less than pods have `held`. `at_once` skips the backoff."""
        cause = _READ_ONLY.get(self._mode)
        notices = () if cause else self._sync(node, offer, held or {}, at_once)
        if any(notice.reason == Reason.FORBIDDEN for notice in notices):
            cause = "the agent lacks the rights"
        return (*notices, _stale(node, cause)) if cause and PUBLISHED_BY_AGENT in node.metadata.annotations else notices

    def _sync(self, node: Node, offer: ExtendedResources, held: Mapping[str, int], at_once: bool) -> tuple[Notice, ...]:
        current = self._current(node)
        if not offer.amounts and current.annotations[PUBLISHED_BY_AGENT] is None:
            self.yielding = self.failed = False
            self._notices = ()
            return ()
        if self._clock() - self._raised_at_s < RAISE_EVERY_S:
            offer = self._not_raised(offer)
        raised = {name: amount for name, amount in held.items() if amount > offer.amounts.get(name, 0)}
        offer = replace(offer, amounts={**offer.amounts, **raised})
        desired = _desired_status(offer)
        self._held = Counter(self._held) | Counter(held)
        due = self._is_due(current, desired, offer, held)
        lease_due = self._mode == "auto" and self._clock() - self._lease_read_at_s >= LEASE_INTERVAL_S * self._pace
        if not due:
            self.failed, self._held = False, held
        if not (due or lease_due):
            return self._notices if self.yielding else ()
        # Only a raise that no pod needs can wait out a long backoff.
        pressing = due and any(
            old is not None and not held.get(name, 0) <= old <= offer.amounts.get(name, 0)
            for name, old in current.allocatable.items()
        )
        if (self._retries.waiting_even_if_pressing if pressing else self._retries.waiting) and not at_once:
            self.failed = due
            return self._notices
        try:
            self._notices = self._read_lease() if self._mode == "auto" else ()
            due = self._is_due(current, desired, offer, held)
            if due:
                rises = self._rises(offer, held)
                self._written = self._hand_over(current) if self.yielding else self._write(desired)
                self._outdated.append(current)
                self._written_over, self._written_at_s = node, self._clock()
                self._held, self._origin = held, offer.before_third_parties
                self._raised_at_s = self._clock() if rises else self._raised_at_s
            self.failed = False
            self._retries.reset()
        except ApiError as error:
            self.failed = due
            self._retries.failed(error)
            verb = "hand over" if self.yielding else "publish" if offer.amounts else "withdraw"
            self._notices = (_explain(error, verb),)
        return self._notices

    def _not_raised(self, offer: ExtendedResources) -> ExtendedResources:
        """Return the offer with no figure above the last that was written."""

        def capped(amounts: Mapping[str, int], last: Mapping[str, int | None]) -> dict[str, int]:
            return {name: n if (old := last.get(name)) is None else min(n, old) for name, n in amounts.items()}

        amounts = capped(offer.amounts, self._written.allocatable if self._written else {})
        return replace(offer, amounts=amounts, before_third_parties=capped(offer.before_third_parties, self._origin))

    def _rises(self, offer: ExtendedResources, held: Mapping[str, int]) -> bool:
        """Return whether much more is offered than was last written, other than for what pods hold."""
        last = self._written.allocatable if self._written else {}
        pairs = [(name, last.get(name), new) for name, new in offer.amounts.items() if new > held.get(name, 0)]
        pairs += [(name, self._origin.get(name), new) for name, new in offer.before_third_parties.items()]
        return any(
            old is not None and new > old and _differs(old, new, offer.diff_threshold, _NOISE[name])
            for name, old, new in pairs
        )

    def _current(self, node: Node) -> _Status:
        """Return what the Node holds, allowing for a cache that does not show our last write yet."""
        cached = _Status(
            {name: node.status.capacity.get(name) for name in RECLAIMED_RESOURCES},
            {name: node.status.allocatable.get(name) for name in RECLAIMED_RESOURCES},
            {name: node.metadata.annotations.get(name) for name in _ANNOTATIONS},
        )
        may_lag = node is self._written_over or self._clock() - self._written_at_s < CACHE_LAG_S
        if self._written and may_lag and cached in self._outdated:
            return self._written
        self._outdated.clear()
        return cached

    def _is_due(self, current: _Status, desired: _Status, offer: ExtendedResources, held: Mapping[str, int]) -> bool:
        marked = current.annotations[PUBLISHED_BY_AGENT] is not None
        if self.yielding:
            return marked and self._manager_live
        if current == desired:
            return False
        if not (offer.amounts and marked) or self._clock() - self._written_at_s > offer.refresh_after_s * self._pace:
            return True
        if any(self._is_urgent(current.allocatable[name], new, name, held) for name, new in desired.capacity.items()):
            return True
        # While an amount stands at what pods hold, only the annotation shows how much is idle.
        idle = offer.before_third_parties.items()
        if any(_differs(self._origin.get(name, new), new, offer.diff_threshold, _NOISE[name]) for name, new in idle):
            return True
        return any(
            _differs(amounts.get(name), new, offer.diff_threshold, _NOISE[name])
            for amounts in (current.capacity, current.allocatable)
            for name, new in desired.capacity.items()
        )

    def _is_urgent(self, old: int | None, new: int | None, name: str, held: Mapping[str, int]) -> bool:
        """Return whether even a small change is due: pods would not fit, or capacity that is gone would be filled."""
        if old is None or new is None:
            return False
        holding = held.get(name, 0)
        return old < holding or (new < old and (new == holding or new < self._held.get(name, 0)))

    def _read_lease(self) -> tuple[Notice, ...]:
        notices: tuple[Notice, ...] = ()
        try:
            live = has_leader(self._client, NAMESPACE, MANAGER_LEASE)
            if live and not self.yielding:
                log.info("koord-manager is running, so batch capacity is left to it")
            self.yielding = self._manager_live = live
        except ForbiddenError:
            self.yielding, self._manager_live, notices = True, False, (_LEASE_FORBIDDEN,)
        self._lease_read_at_s = self._clock()
        return notices

    def _write(self, values: _Status) -> _Status:
        amounts = {name: None if n is None else str(n) for name, n in values.capacity.items()}
        status = {"capacity": amounts, "allocatable": amounts}
        self._send({"metadata": {"annotations": values.annotations}, "status": status})
        return values

    def _hand_over(self, values: _Status) -> _Status:
        """Leave the amounts to koord-manager. While they have our annotation, an uninstall would remove them."""
        self._send({"metadata": {"annotations": {PUBLISHED_BY_AGENT: None}}})
        return replace(values, annotations={**values.annotations, PUBLISHED_BY_AGENT: None})

    def _send(self, patch: dict[str, object]) -> None:
        backoff = Backoff(first_s=0.05)
        for retries_left in range(QUICK_RETRIES, -1, -1):
            try:
                self._client.send("patch", self._path, body=patch, turn="urgent")
                return
            except ApiError as error:
                wait_s = backoff.next_s(MAX_QUICK_WAIT_S, error.retry_after_s)
                transient = error.status in (HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)
                if not (transient and retries_left and wait_s <= MAX_QUICK_WAIT_S):
                    raise
                time.sleep(wait_s)


def _desired_status(offer: ExtendedResources) -> _Status:
    amounts = {name: offer.amounts.get(name) for name in RECLAIMED_RESOURCES}
    if not offer.amounts:
        return _Status(amounts, amounts, dict.fromkeys(_ANNOTATIONS))
    resources = {name: str(n) for name, n in (offer.before_third_parties or offer.amounts).items()}
    origin = json.dumps({"resources": resources}, sort_keys=True, separators=(",", ":"))
    return _Status(amounts, amounts, {ORIGIN_ALLOCATABLE: origin, PUBLISHED_BY_AGENT: "true"})


def _differs(old: int | None, new: int | None, threshold: float, noise: int) -> bool:
    if old is None or new is None:
        return old != new
    return abs(new - old) > max(old * threshold, noise)


def _explain(error: ApiError, verb: str) -> Notice:
    message = f"cannot {verb} batch capacity: {error}"
    if isinstance(error, ForbiddenError):
        return Notice(Reason.FORBIDDEN, message, remedy="Grant the agent patch on nodes/status.")
    return Notice(Reason.CAPACITY_NOT_PUBLISHED, f"{message}; retrying", severity="warning")


def _stale(node: Node, cause: str) -> Notice:
    return Notice(
        Reason.CAPACITY_NOT_PUBLISHED,
        f"it still offers batch capacity that koordlet published, which is neither updated nor withdrawn, as {cause}",
        Subject.of("Node", node.metadata),
        severity="warning",
        remedy="To withdraw it, let the agent publish with colocation turned off.",
    )
