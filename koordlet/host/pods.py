"""Joins each pod to its cgroups. A pod that has not changed keeps its view, and costs no reads."""

import contextlib
import math
from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from cgroups.errors import UnreadableError
from cgroups.hierarchy import Hierarchy
from koordlet.api import names
from koordlet.api.accounting import statuses
from koordlet.api.annotation_limits import AnnotationLimits, read_pod, restriction_notices
from koordlet.api.annotation_rules import ANNOTATIONS
from koordlet.api.documents import Document
from koordlet.api.layers import LayerReader
from koordlet.api.notices import Notice, Reason
from koordlet.api.objects import Pod, Resources
from koordlet.host.layout import PodFolder, find_containers
from koordlet.host.sandboxes import with_guest
from koordlet.isolation import Isolation
from koordlet.model.snapshot import ContainerView, PodView
from koordlet.model.unnamed_containers import starts_unbounded

_SETTLE_S = 10  # for so long, a pod's status may lag behind its containers
_RELIST_S = 30

_CGROUP_MISMATCH = Notice(
    Reason.CONTAINERS_NOT_FOUND,
    "running containers were not found under their pods' cgroups, so they get no settings and no samples; "
    "the runtime's and the kubelet's cgroup drivers may differ",
)
_PAUSED = Notice(
    Reason.PAUSED,
    f"it has the annotation {names.PAUSE}, so its files follow no change of settings and are not repaired",
    severity="warning",
)


class Tracked(Struct):
    view: PodView
    folder: PodFolder | None
    notices: tuple[Notice, ...]
    good_layers: Mapping[str, Document]
    annotation_limits: AnnotationLimits | None  # under which it was read
    missing_since_s: float | None = None  # since when a running container's cgroup has not been found
    listed_s: float = 0
    found: Mapping[str, tuple[str, ...]] = {}  # in its folder, when that could last be listed
    unlisted: Notice | None = None
    sandbox_id: str = ""
    watched: bool = False  # listed at every tick, as nothing else would bound a new container


class PodTracker:
    def __init__(self, tree: Hierarchy, good_layers: Mapping[str, Mapping[str, Document]]) -> None:
        self._tree, self._inherited_layers = tree, good_layers
        self._first = True
        self._isolation = Isolation()
        self._annotation_limits: AnnotationLimits | None = None
        self.tracked: dict[str, Tracked] = {}
        self.notices: tuple[Notice, ...] = ()

    def update(
        self, pods: Iterable[Pod], folders: Mapping[str, PodFolder], limits: AnnotationLimits | None, now_s: float
    ) -> tuple[PodView, ...]:
        active = {pod.metadata.uid or pod.key: pod for pod in pods if pod.active}
        claimed = _claim_folders(active, folders)
        if not (limits and limits.same_as(self._annotation_limits)):
            before, self._annotation_limits = self._annotation_limits, limits
            for each in self.tracked.values() if limits and limits.trusts_as(before) else ():
                if each.annotation_limits is before and ANNOTATIONS.keys().isdisjoint(
                    each.view.pod.metadata.annotations
                ):
                    each.annotation_limits = limits
        self.tracked = {uid: self._track(uid, pod, claimed.get(uid), now_s) for uid, pod in active.items()}
        self._first = False
        self.notices = tuple(notice for each in self.tracked.values() for notice in each.notices)
        self.notices += tuple(each.unlisted for each in self.tracked.values() if each.unlisted)
        if any(each.view.cgroup_mismatch for each in self.tracked.values()):
            self.notices += (_CGROUP_MISMATCH,)
        return tuple(each.view for each in self.tracked.values())

    @property
    def searching(self) -> bool:
        return any(
            each.watched or (each.missing_since_s is not None and not each.view.guest) for each in self.tracked.values()
        )

    def _track(self, uid: str, pod: Pod, folder: PodFolder | None, now_s: float) -> Tracked:
        known = self.tracked.get(uid)
        if known is None or known.view.pod is not pod or known.annotation_limits is not self._annotation_limits:
            reader = LayerReader(known.good_layers if known else self._inherited_layers.get(uid, {}))
            view, failure = self._read(pod, reader, known)
            paused = [replace(_PAUSED, subject=view.subject)] if view.annotations.paused else []
            since_s = known.missing_since_s if known else None
            found = known.found if known and known.folder == folder else {}
            notices = (*reader.notices, *restriction_notices(pod, view.annotations), *paused, *failure)
            sandbox_id = known.sandbox_id if known else ""
            known = Tracked(view, folder, notices, reader.good, self._annotation_limits, since_s, found=found)
            known.sandbox_id = sandbox_id
        elif known.folder == folder and not _relist_is_due(known, now_s):
            return known
        elif known.folder != folder:
            known.view, known.folder = replace(known.view), folder  # a new object, even at the same path
            known.found = {}
        self._locate(known, now_s)
        return known

    def _read(self, pod: Pod, reader: LayerReader, known: Tracked | None) -> tuple[PodView, list[Notice]]:
        """Read a pod's view. A bug of ours spoils only this pod, and frees it of no limit."""
        with self._isolation.isolate(part := "reading a pod's annotations", "any earlier ones stay"):
            return PodView(pod, *read_pod(pod, self._annotation_limits, reader)), []
        bare = replace(pod, metadata=replace(pod.metadata, annotations={}))
        account, empty = read_pod(bare, self._annotation_limits, LayerReader({}))
        view = PodView(pod, account, known.view.annotations if known else empty)
        return view, [replace(self._isolation.failures[part], subject=view.subject)]

    def _locate(self, tracked: Tracked, now_s: float) -> None:
        try:
            tracked.found = find_containers(self._tree, tracked.folder.cgroup) if tracked.folder else {}
            tracked.unlisted = None
        except UnreadableError as error:
            message = f"its containers cannot be listed, so a new one gets no settings: {error}"
            tracked.unlisted = Notice(Reason.FILE_UNREADABLE, message, tracked.view.subject)
        view, folder, found = tracked.view, tracked.folder, dict(tracked.found)
        unlisted = tracked.unlisted is not None
        observed, containers, missing = statuses(view.pod), [], unlisted
        named = (observed[name] for name in view.account.containers if name in observed)
        for status in (*named, *view.pod.status.ephemeral_container_statuses):
            if cgroups := found.pop(status.container_id.rpartition("://")[2], None):
                resources = view.account.containers.get(status.name, Resources())  # an ephemeral container has none
                actuated = status.resources or resources
                containers.append(ContainerView(status.name, status.container_id, cgroups, resources, actuated))
            elif folder and status.state.running and not view.pod.metadata.deletion_timestamp:
                missing = True

        if not missing:
            tracked.missing_since_s = None
        elif tracked.missing_since_s is None:
            tracked.missing_since_s = now_s - (_SETTLE_S if self._first else 0)
        settled = tracked.missing_since_s is not None and now_s - tracked.missing_since_s >= _SETTLE_S
        updated = replace(
            view,
            cgroup=folder.cgroup if folder else None,
            containers=tuple(containers),
            sandboxes=self._sandbox_first(tracked, found),
            cgroup_mismatch=settled and not containers and not unlisted,
            unlisted=unlisted,
            guest=None,
            overhead_cgroup=None,
        )
        # Under an ordinary runtime too a pod has only its sandbox for a moment, when a container has just exited.
        if not unlisted and (updated.cgroup_mismatch or view.pod.spec.runtime_class_name):
            with contextlib.suppress(UnreadableError):  # the samples meet the same fault, and name it
                updated = with_guest(self._tree, updated, tracked.found)
        tracked.view = view if updated == view else updated
        tracked.listed_s, tracked.watched = now_s, starts_unbounded(updated)

    def _sandbox_first(self, tracked: Tracked, unnamed: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
        """Order the cgroups, the sandbox's first. It is made before any container, and cgroupfs counts inodes up."""
        ids = list(unnamed)
        if tracked.sandbox_id in unnamed:
            ids.sort(key=lambda each: each != tracked.sandbox_id)
        elif len(ids) > 1:
            with contextlib.suppress(UnreadableError):  # the enforcer meets the same fault, and names it
                ids.sort(key=lambda each: self._tree.inode(unnamed[each][0]) or math.inf)
        tracked.sandbox_id = ids[0] if ids else ""
        return tuple(cgroup for each in ids for cgroup in unnamed[each])


def _relist_is_due(tracked: Tracked, now_s: float) -> bool:
    if tracked.watched or tracked.missing_since_s is None:
        return tracked.watched
    return tracked.listed_s - tracked.missing_since_s < _SETTLE_S or now_s - tracked.listed_s >= _RELIST_S


def _claim_folders(pods: Mapping[str, Pod], folders: Mapping[str, PodFolder]) -> dict[str, PodFolder]:
    """Match pods to folders. A static pod's folder is named after a hash in its mirror's annotations.

    Anyone can create a pod with those, but the kubelet reports containers only for a true mirror. Of the two
    annotations, the first cannot be edited. A hash never takes a folder from a pod's own UID, or from an older mirror.
    """
    claimed = {uid: folders[uid] for uid in pods if uid in folders}
    mirrors = [uid for uid in pods.keys() - claimed if names.STATIC_POD_MIRROR in pods[uid].metadata.annotations]
    taken = set(claimed)
    for uid in sorted(mirrors, key=lambda uid: str(pods[uid].metadata.creation_timestamp)):
        annotations = pods[uid].metadata.annotations
        digests = annotations[names.STATIC_POD_MIRROR], annotations.get(names.STATIC_POD_HASH, "")
        digest = next((each for each in digests if each in folders), None)
        if digest and digest not in taken and pods[uid].status.container_statuses:
            claimed[uid] = folders[digest]
            taken.add(digest)
    return claimed
