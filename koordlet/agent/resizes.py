"""Finds, for `restore`, the resizes that no file shows, as the kubelet wrote the very value that we held."""

from msgspec.structs import replace

from cgroups.errors import CgroupError
from koordlet.agent.good_layers import LayerStore
from koordlet.agent.observer import Observer
from koordlet.agent.wiring import Config, open_cluster
from koordlet.api.errors import InputError
from koordlet.api.notices import Notice, Reason
from koordlet.cluster.source import ClusterError
from koordlet.enforce.backends.cgroup.originals import CgroupReader
from koordlet.enforce.journal import Journal
from koordlet.host.kernel import Host, HostError
from koordlet.model.snapshot import PodView
from koordlet.model.usage import Usage


def follow_resizes(config: Config, host: Host, journal: Journal) -> tuple[Notice, ...]:
    """Bring the journal's originals up to date from the pods' status, if that can be had."""
    if not (config.manifests or config.node_name) or not any(entry.basis for entry in journal):
        return ()
    try:
        pods = _pods(config, host)
    except (CgroupError, ClusterError, HostError, InputError, OSError) as error:
        cause = str(error).split("\n")[0]
        return (Notice(Reason.CLUSTER_UNUSABLE, f"only the journal is followed, as the pods cannot be read: {cause}"),)
    for pod in pods:
        reader = CgroupReader(host.tree, dict(journal.entries(pod.cgroup)) if pod.cgroup else {}, pod)
        for entry, knob, state in reader.still_ours():
            original = state.current if reader.is_being_resized_to(entry.place, knob, state.current) else state.original
            journal.settle([replace(entry, original=knob.render(original), basis=state.basis)])
    return ()


def _pods(config: Config, host: Host) -> tuple[PodView, ...]:
    source = open_cluster(replace(config, dry_run=True)).source
    source.load()
    state = source.inputs().state
    assert state is not None
    observer = Observer(host, LayerStore(config.state_dir, writable=False), config.intervals, Usage())
    return observer.observe(state, 0, 0).pods
