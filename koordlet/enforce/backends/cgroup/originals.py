"""Works out what each file holds, and what it would hold without the agent."""

from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from cgroups import knobs
from cgroups.errors import GoneError, UnreadableError
from cgroups.hierarchy import Hierarchy
from cgroups.knobs import CPU_IDLE, CPU_QUOTA_US, CPU_WEIGHT, CPUS, KNOBS, MEMORY_MAX, MEMORY_MIN, UNLIMITED, Knob
from koordlet.api.accounting import RESIZE_IN_PROGRESS, RESIZE_PENDING, cgroup_limit, has_condition
from koordlet.api.names import CPU, MEMORY
from koordlet.api.objects import Resources
from koordlet.enforce.journal import Entry
from koordlet.model.snapshot import PodView

_FROM_LIMITS = {CPU_QUOTA_US: CPU, MEMORY_MAX: MEMORY}
_FROM_REQUESTS = {CPU_WEIGHT: CPU, MEMORY_MIN: MEMORY}


class FileState(Struct, frozen=True, gc=False):
    current: int
    original: int
    inode: int
    basis: int
    entry: Entry | None = None
    overwritten: bool = False  # the journal has a value of ours, and the file holds another


class CgroupReader:
    """Reads the files of one pod, or of the tiers, each at most once."""

    def __init__(self, tree: Hierarchy, entries: Mapping[tuple[str, str], Entry], pod: PodView | None) -> None:
        self._tree, self._entries, self._pod = tree, entries, pod
        self._states: dict[tuple[str, Knob], FileState | None] = {}
        self._inodes: dict[tuple[str, str], int | None] = {}
        self._periods_us: dict[str, int] = {}
        self.seen: list[tuple[str, bytes | None]] = []  # while these read the same, so does the plan
        self.unreadable: dict[tuple[str, Knob], str] = {}  # a message for each

    @property
    def has_pod_level_limit(self) -> bool:
        return self._pod is not None and CPU in self._pod.pod.spec.resources.limits

    def state(self, cgroup: str, knob: Knob) -> FileState | None:
        """Return the file's state, or None if it is missing or unreadable."""
        if (cgroup, knob) not in self._states:
            try:
                self._states[cgroup, knob] = self._read(cgroup, knob)
            except (UnreadableError, ValueError) as error:
                self._states[cgroup, knob] = None
                message = f"{self._tree.file(cgroup, knob)} is left alone, as it cannot be read: {error}"
                self.unreadable[cgroup, knob] = message
        return self._states[cgroup, knob]

    def still_ours(self) -> Iterator[tuple[Entry, Knob, FileState]]:
        """Yield the journalled files that nobody has overwritten."""
        for entry in list(self._entries.values()):
            knob = KNOBS.get(entry.knob)
            if knob and (state := self.state(entry.place, knob)) and state.entry and not state.overwritten:
                yield entry, knob, state

    def original(self, cgroup: str, knob: Knob) -> int | None:
        state = self.state(cgroup, knob)
        return state.original if state else None

    def original_under(self, cgroup: str, knob: Knob, state: FileState, ours: int) -> int:
        """Return the original to record. A new cgroup is unlimited until the kubelet writes, unseen if it is `ours`."""
        if knob is knobs.CPU_GROUP_IDENTITY and self._pod and state.entry is None:
            return 0  # a new cgroup copies its parent's, which is ours
        fresh = state.entry is None or state.overwritten
        if fresh and knob in _FROM_LIMITS and state.original == UNLIMITED and state.basis:
            return ours if knob.same(ours, self._kubelet_value(cgroup, knob, state.basis)) else UNLIMITED
        return state.original

    def kubelets_own(self, cgroup: str, knob: Knob) -> int | None:
        """Return a quota, memory limit or weight as the kubelet and the runtime set it, or None if that is unsure."""
        pod, basis = self._pod, self._basis(cgroup, knob)[0]
        if pod is None or pod.resizing:
            return None
        if knob is CPU_WEIGHT:  # runtimes agree only on the least
            return None if pod.account.total.requests.get(CPU) else self._kubelet_value(cgroup, knob, 0)
        return self._kubelet_value(cgroup, knob, basis) if basis else UNLIMITED

    def is_being_resized_to(self, cgroup: str, knob: Knob, value: int) -> bool:
        """Return whether the kubelet has accepted a resize to this value, which it writes before the status says so."""
        pod = self._pod
        if pod is None or not has_condition(pod.pod, RESIZE_IN_PROGRESS) or has_condition(pod.pod, RESIZE_PENDING):
            return False
        inherited = self._pod_level_limit(knob)
        sizes = {inner: basis_in(c.resources, knob) or inherited for c in pod.containers for inner in c.cgroups}
        if knob in _FROM_LIMITS:
            whole = cgroup_limit(pod.pod, _FROM_LIMITS[knob], lambda each: pod.account.containers[each.name])
        else:
            whole = basis_in(pod.account.total, knob)
        basis = whole if cgroup == pod.cgroup else sizes.get(cgroup)
        return bool(basis and self._is_kubelets(cgroup, knob, basis, value))

    def period_us(self, cgroup: str) -> int:
        if cgroup not in self._periods_us:
            try:
                self._periods_us[cgroup] = self._tree.period_us(cgroup)
            except (GoneError, UnreadableError):
                return knobs.DEFAULT_PERIOD_US  # the write will find the same fault, and report it
        return self._periods_us[cgroup]

    def inode(self, cgroup: str, knob: Knob) -> int | None:
        key = cgroup, "cpu" if self._tree.v2 else knob.controller
        if key not in self._inodes:
            self._inodes[key] = self._tree.inode(*key)
        return self._inodes[key]

    def _read(self, cgroup: str, knob: Knob) -> FileState | None:
        path, inode = self._tree.file(cgroup, knob), self.inode(cgroup, knob)
        content = self._tree.files.read(path) if inode else None
        self.seen.append((path, content))
        if inode is None or content is None:
            return None
        current = knob.parse(content.decode().strip())
        entry = self._entries.get((cgroup, knob.name))
        basis, reported = self._basis(cgroup, knob)
        if entry is None or entry.inode != inode:
            if knob is CPUS and not self._tree.v2:
                return self._new_cpuset(cgroup, current, inode)
            return FileState(current, current, inode, basis)
        if knob is CPU_WEIGHT and (idle := self.state(cgroup, CPU_IDLE)) and idle.entry and idle.current:
            current = knobs.default_weight(v2=self._tree.v2)  # what it will hold once the cgroup is no longer idle
        basis = basis if basis and reported else entry.basis  # the spec may hold a resize that is never granted
        original = knob.parse(entry.original)
        if not any(_is_ours(knob, current, knob.parse(text), original) for text in entry.ours):
            return FileState(current, current, inode, basis, entry, overwritten=True)
        # After a resize the kubelet may have written the very value that we held, which no reading can show.
        if basis != entry.basis and _follows_resize(knob, original, entry.basis):
            if self._is_kubelets(cgroup, knob, basis, current):
                original = current
            elif self._rests_on_the_spec(cgroup, knob):
                basis = entry.basis  # had the kubelet written another value, the file would show it
            elif not self._is_kubelets(cgroup, knob, basis, original):
                original = self._kubelet_value(cgroup, knob, basis)
        return FileState(current, original, inode, basis, entry)

    def _rests_on_the_spec(self, cgroup: str, knob: Knob) -> bool:
        """Return whether no status shows what the kubelet applied, as for pod-level resources and a pod's weight."""
        pod = self._pod
        if pod is None:
            return False
        if cgroup != pod.cgroup:
            return any(cgroup in each.cgroups and not basis_in(each.actuated, knob) for each in pod.containers)
        own = pod.pod.spec.resources
        return knob is CPU_WEIGHT or bool(own.requests or own.limits)

    def _pod_level_limit(self, knob: Knob) -> int:
        """Return the limit that the kubelet gives a container which has none, or 0."""
        return basis_in(self._pod.pod.spec.resources, knob) if self._pod and knob in _FROM_LIMITS else 0

    def _is_kubelets(self, cgroup: str, knob: Knob, basis: int, value: int) -> bool:
        """Return whether a runtime could have set this. They differ in rounding under systemd, and in v2's weights."""
        plain = self._kubelet_value(cgroup, knob, basis)
        if knob is CPU_QUOTA_US:
            step_us = knobs.quota_step_us((self._pod and self._pod.cgroup) or "", self.period_us(cgroup))
            return value in (plain, plain + -plain % step_us)
        if knob is CPU_WEIGHT and self._tree.v2:
            return value in (plain, knobs.quadratic_weight_of(knobs.shares_of(basis)))
        return knob.same(value, plain)

    def _new_cpuset(self, cgroup: str, current: int, inode: int) -> FileState | None:
        """Return the state of a v1 cpuset, which copies its parent's. A copy of ours has the parent's original."""
        if not current:
            return None  # the runtime is yet to fill it in
        source = self._nearest_cpus_entry(cgroup)
        if source is None or CPUS.render(current) not in source.ours:
            return FileState(current, current, inode, 0)
        entry = replace(source, place=cgroup, inode=inode)
        return FileState(current, CPUS.parse(entry.original), inode, 0, entry)

    def _nearest_cpus_entry(self, cgroup: str) -> Entry | None:
        """Search all ancestors: with the state folder full, a crash can leave the parent undone and never recorded."""
        while cgroup := cgroup.rpartition("/")[0]:
            if (above := self.state(cgroup, CPUS)) and above.entry:
                return above.entry
        return None

    def _basis(self, cgroup: str, knob: Knob) -> tuple[int, bool]:
        """Return the native request or limit from which the kubelet makes this file's value, or 0 for none.

        The second item says whether it comes from the pod's status, and not from its spec.
        """
        pod, resource = self._pod, _FROM_LIMITS.get(knob) or _FROM_REQUESTS.get(knob)
        if pod is None or resource is None:
            return 0, False
        for container in pod.containers:
            if cgroup in container.cgroups:
                if basis := basis_in(container.actuated, knob):
                    return basis, pod.reported.get(container.name) is not None
                return self._pod_level_limit(knob), not pod.size_unknown
        if cgroup != pod.cgroup:
            return 0, False
        is_limit = knob in _FROM_LIMITS
        whole = cgroup_limit(pod.pod, resource, pod.actuated) if is_limit else pod.actuated_request(resource)
        return whole or 0, None not in pod.reported.values() and not pod.size_unknown

    def _kubelet_value(self, cgroup: str, knob: Knob, basis: int) -> int:
        if knob is CPU_QUOTA_US:
            return knobs.quota_of(basis * 100, self.period_us(cgroup))
        return knobs.weight_of(knobs.shares_of(basis), v2=self._tree.v2) if knob is CPU_WEIGHT else basis


def basis_in(resources: Resources, knob: Knob) -> int:
    if knob in _FROM_LIMITS:
        return resources.limits.get(_FROM_LIMITS[knob], 0)
    return resources.requests.get(_FROM_REQUESTS[knob], 0) if knob in _FROM_REQUESTS else 0


def _is_ours(knob: Knob, current: int, ours: int, original: int) -> bool:
    """Return whether the value is ours. An undo of a cpuset passes through both sets, even if that is not recorded."""
    return knob.same(current, ours) or (knob is CPUS and current == (ours | original) and current != original)


def _follows_resize(knob: Knob, original: int, old_basis: int) -> bool:
    """Return whether the kubelet writes the file at a resize. With its feature off, it left the file alone before."""
    if knob is MEMORY_MIN:
        return bool(original and old_basis)
    return original != UNLIMITED or not old_basis
