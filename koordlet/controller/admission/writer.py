"""Writes verdicts by server-side apply, naming only the entries that are ours."""

import logging
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from koordlet.api.kinds import Kind
from koordlet.api.objects import Identity, decode_json, format_time
from koordlet.controller.admission.trimming import trimmed_workload
from koordlet.controller.admission.verdicts import Verdict, our_entries
from koordlet.kube.client import Client
from koordlet.queues import kinds
from koordlet.queues.objects.kueue import READY, AdmissionCheck, CheckState, VersionedMetadata, Workload, true_condition
from koordlet.queues.room.snapshot import POD_SET, pod_set_key

log = logging.getLogger(__name__)

FIELD_MANAGER = "koordlet-admission-check"
MAX_MESSAGE_CHARS = 2000
MESSAGE_INTERVAL_S = 30  # the numbers in a message move with every pod in the cluster


class _Written(Struct, frozen=True):
    workload: Workload
    replaced: frozenset[str]  # the resource versions that it comes after
    at: datetime


class Writer:
    def __init__(self, client: Client, kueue_version: str) -> None:
        self._client, self._version = client, kueue_version
        self._written: dict[str, _Written] = {}

    def newest(self, watched: Iterable[Workload]) -> list[Workload]:
        """Overlay our writes that the watch has not shown yet, so that the same room is not given twice."""
        by_uid = {workload.metadata.uid: workload for workload in watched}
        self._written = {uid: written for uid, written in self._written.items() if uid in by_uid}
        for uid, written in self._written.items():
            if by_uid[uid].metadata.resource_version in written.replaced:
                by_uid[uid] = written.workload
        return list(by_uid.values())

    def needs_update(self, verdict: Verdict, checks: Collection[str], now: datetime) -> bool:
        if changes_state(verdict, checks):
            return True
        if all(entry.message == verdict.message[:MAX_MESSAGE_CHARS] for entry in our_entries(verdict.workload, checks)):
            return False
        last = self._written.get(verdict.workload.metadata.uid)
        return last is None or abs((now - last.at).total_seconds()) >= MESSAGE_INTERVAL_S

    def write(self, verdict: Verdict, checks: Collection[str], now: datetime) -> None:
        """Apply a verdict. Raise ConflictError if the Workload has changed since it was evaluated."""
        workload, own = verdict.workload, verdict.workload.metadata
        entries = [_entry(verdict, entry, now) for entry in our_entries(workload, checks)]
        answer = self._apply(kinds.WORKLOAD, own, {"admissionChecks": entries})
        last = self._written.get(own.uid)
        earlier = last.replaced if last and last.workload is workload else frozenset()
        stored = trimmed_workload(decode_json(answer, Workload))
        self._written[own.uid] = _Written(stored, earlier | {own.resource_version}, now)

    def activate(self, check: AdmissionCheck, now: datetime) -> None:
        """Mark the check Active. Until then, Kueue keeps every ClusterQueue that names it inactive."""
        if true_condition(check.status.conditions, "Active"):
            return
        condition = {
            "type": "Active",
            "status": "True",
            "reason": "Active",
            "message": "koordlet checks that Workloads have room",
            "observedGeneration": check.metadata.generation,
            "lastTransitionTime": format_time(now),
        }
        self._apply(kinds.ADMISSION_CHECK, check.metadata, {"conditions": [condition]})
        log.info("activated", extra={"fields": {"check": check.metadata.name}})

    def _apply(self, kind: Kind[Any], own: VersionedMetadata, status: dict[str, Any]) -> bytes:
        identity = Identity(own.name, own.namespace, own.uid, own.resource_version)
        kind = kind.at(self._version)
        body = {**kind.type_meta, "metadata": msgspec.to_builtins(identity), "status": status}
        # Forced, because Kueue applies every entry of the list as its own.
        query = {"fieldManager": FIELD_MANAGER, "force": "true"}
        return self._client.send("apply", kind.path(own.name, "status", namespace=own.namespace), query, body)


def changes_state(verdict: Verdict, checks: Collection[str]) -> bool:
    return any(entry.state != verdict.state for entry in our_entries(verdict.workload, checks))


def _entry(verdict: Verdict, old: CheckState, now: datetime) -> dict[str, Any]:
    """Build a check's entry. A Retry asks for no delay, as Kueue would let the pods run and hold quota meanwhile."""
    entry: dict[str, Any] = {
        "name": old.name,
        "state": verdict.state,
        "message": verdict.message[:MAX_MESSAGE_CHARS],
        "lastTransitionTime": format_time(old.last_transition_time if old.state == verdict.state else now),
    }
    if old.state == verdict.state == READY:  # Kueue refuses any change to them then
        updates = msgspec.to_builtins(old.pod_set_updates)
    else:
        updates = _pod_set_updates(verdict.workload) if verdict.state == READY or verdict.lost else []
    return entry | ({"podSetUpdates": updates} if updates else {})


def _pod_set_updates(workload: Workload) -> list[dict[str, Any]]:
    """Annotate the pods with their pod set, unless that contradicts the template: Kueue would fail the Workload."""
    updates = []
    for pod_set in workload.spec.pod_sets:
        _, value = pod_set_key(workload.metadata, pod_set.name)
        if pod_set.template.metadata.annotations.get(POD_SET, value) == value:
            updates.append({"name": pod_set.name, "annotations": {POD_SET: value}})
    return updates
