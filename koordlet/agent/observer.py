"""Joins the cluster's objects and the host into a snapshot, redoing only the parts that changed."""

from collections.abc import Iterator, Mapping
from operator import attrgetter

from msgspec.structs import replace

from koordlet.agent.good_layers import GoodLayers, LayerStore
from koordlet.api.annotation_limits import AnnotationLimits
from koordlet.api.layers import LayerReader
from koordlet.api.notices import Notice
from koordlet.api.settings import Settings, read_settings
from koordlet.host.kernel import Host, HostError
from koordlet.host.layout import Listing, PodFolder, find_tiers, list_tiers, pods_in
from koordlet.host.pods import PodTracker
from koordlet.model.cluster import ClusterState
from koordlet.model.snapshot import Intervals, Kernel, PodView, Snapshot, Tiers
from koordlet.model.usage import Usage

_PROBE_EVERY_S = 60  # resctrl may be mounted, or the kubelet's driver changed, while the agent runs
_SEARCH_EVERY_S = 5
_settings_inputs = attrgetter("node", "nodeslo", "config_map", "node_metric", "complete", "installation")


class Observer:
    def __init__(self, host: Host, store: LayerStore, intervals: Intervals, usage: Usage) -> None:
        self._host, self._store, self._intervals, self._usage = host, store, intervals, usage
        self._pods = PodTracker(host.tree, store.stored.pods)
        self._reader = LayerReader({})
        self._reader.good = dict(store.stored.node)
        self._kernel_notices: tuple[Notice, ...] = ()
        self._probed_s = 0.0
        self._state: ClusterState | None = None
        self._listing: Listing = {}
        self._kept: set[str] = set()  # the cgroups whose files may stay open
        self._folders: Mapping[str, PodFolder] = {}
        self._snapshot: Snapshot | None = None

    @property
    def notices(self) -> Iterator[Notice]:
        yield from (*self._kernel_notices, *self._store.notices, *self._reader.notices, *self._pods.notices)

    def observe(self, state: ClusterState, now_s: float, wall_s: float) -> Snapshot:
        last = self._snapshot
        tiers, kernel = self._probe(state, now_s)
        settings = self._settings(state)
        pods = self._views(state, settings, tiers, now_s)
        self._state = state
        parts = (state.node, settings, kernel, tiers, pods, state.complete)
        same = last and _same(parts, (last.node, last.settings, last.kernel, last.tiers, last.pods, last.complete))
        reporting, served = state.node_metric is not None, state.topology_served
        facts = reporting, served, state.reservations
        if not same or self._store.unsaved:
            good = {uid: each.good_layers for uid, each in self._pods.tracked.items() if each.good_layers}
            self._store.save(GoodLayers(node=self._reader.good, pods=good))
        if not (last and same and facts == (last.reporting, last.topology_served, last.reservations)):
            fresh = Snapshot(*parts, last.revision + 1 if last else 0, self._intervals, self._usage)
            last = replace(fresh, reporting=reporting, topology_served=served, reservations=state.reservations)
        self._snapshot = replace(last, now_s=now_s, wall_s=wall_s)
        return self._snapshot

    def _probe(self, state: ClusterState, now_s: float) -> tuple[Tiers, Kernel]:
        last = self._snapshot
        if last and now_s - self._probed_s < (_PROBE_EVERY_S if self._folders else _SEARCH_EVERY_S):
            return last.tiers, last.kernel
        tiers = last.tiers if last and any(pod.cgroup for pod in last.pods) else None
        tiers = tiers or find_tiers(self._host.tree, [pod.metadata.uid for pod in state.pods])
        if tiers is None:
            remedy = "Is the kubelet running, and is the host's /sys/fs/cgroup mounted there (--cgroup-root-dir)?"
            raise HostError(f"there is no kubepods cgroup under {self._host.tree.root}", remedy)
        kernel, self._kernel_notices = self._host.probe(tiers, last.kernel.resctrl if last else None)
        self._probed_s = now_s
        return (last.tiers, last.kernel) if last and (tiers, kernel) == (last.tiers, last.kernel) else (tiers, kernel)

    def _settings(self, state: ClusterState) -> Settings:
        last = self._snapshot
        if self._state and last and _same(_settings_inputs(state), _settings_inputs(self._state)):
            return last.settings
        reader = LayerReader(self._reader.good)
        layers, metric = (state.node, state.nodeslo, state.config_map, reader), state.node_metric
        settings = read_settings(*layers, complete=state.complete, node_metric=metric, installation=state.installation)
        self._reader = reader
        return last.settings if last and settings == last.settings else settings  # a report of ours changes nothing

    def _views(self, state: ClusterState, settings: Settings, tiers: Tiers, now_s: float) -> tuple[PodView, ...]:
        last, before, listing = self._snapshot, self._folders, list_tiers(self._host.tree, tiers)
        folders = before if listing == self._listing else pods_in(listing)
        if last and state is self._state and folders is before and not self._pods.searching:
            return last.pods
        views = self._pods.update(state.pods, folders, AnnotationLimits.of(settings, state.node), now_s)
        self._listing, self._folders = listing, folders  # only now, so that a failed update is made again
        if last and len(views) == len(last.pods) and _same(views, last.pods):
            return last.pods
        self._close_stale_files(views, recreated={f.cgroup for uid, f in folders.items() if before.get(uid, f) != f})
        return views

    def _close_stale_files(self, views: tuple[PodView, ...], recreated: set[str]) -> None:
        kept, self._kept = self._kept, {cgroup for view in views for cgroup in view.cgroups}
        if recreated or not kept <= self._kept:
            self._host.tree.close_except(c for view in views if view.cgroup not in recreated for c in view.cgroups)


def _same(these: tuple[object, ...], those: tuple[object, ...]) -> bool:
    return all(this is that for this, that in zip(these, those, strict=True))
