"""What `run --once`, `plan` and `restore` do, and the passes of a preview."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from msgspec.structs import replace

from cgroups.errors import CgroupError
from koordlet.agent.good_layers import LayerStore
from koordlet.agent.hangs import HangWatch
from koordlet.agent.inspection import Inspection
from koordlet.agent.observer import Observer
from koordlet.agent.pipeline import open_journal
from koordlet.agent.tree_lock import sole_writer
from koordlet.agent.wiring import Cluster, Config, open_audit, open_cluster, open_host, open_pipeline
from koordlet.api.errors import InputError
from koordlet.api.notices import Notice, Reason
from koordlet.enforce.backends.cgroup.originals import CgroupReader
from koordlet.enforce.enforcer import Enforcer
from koordlet.enforce.journal import Journal
from koordlet.enforce.writer import Writer
from koordlet.host.kernel import Host, HostError
from koordlet.kube.errors import ClusterError
from koordlet.model.evictions import Verdict
from koordlet.model.status import Status
from koordlet.model.usage import Usage
from koordlet.model.writes import Write
from koordlet.telemetry.audit import AuditLog


def load_cluster(config: Config) -> Cluster:
    cluster = open_cluster(replace(config, dry_run=True))
    cluster.source.load()
    return cluster


@contextmanager
def passes(config: Config, host: Host, cluster: Cluster, *, dry_run: bool) -> Iterator[Callable[[], Inspection]]:
    """Take the first samples, and yield a function that runs one tick at each call. `cluster` must be loaded."""
    intervals, hangs = replace(config.intervals, single_pass=True), HangWatch(host.tree.files)
    pipeline = open_pipeline(host, replace(config, dry_run=dry_run), intervals)

    def one_pass() -> Inspection:
        inputs = cluster.source.inputs()
        status = hangs.run(partial(pipeline.tick, inputs.state, {})) if inputs.state else Status()
        notices = (*config.notices, *inputs.notices, *status.notices, *hangs.notices)
        return Inspection(config, host, cluster, pipeline, replace(status, notices=notices))

    with closing(pipeline), sole_writer(host.tree, dry_run=dry_run):
        state = cluster.source.inputs().state
        assert state is not None
        if hangs.run(partial(pipeline.take_baseline, state)):
            time.sleep(max(intervals.collect_s, 0))
        yield one_pass


def single_pass(config: Config) -> tuple[Status, bool]:
    """Run one tick. Return what was done, and whether any capacity that was due has been published."""
    host, cluster = open_host(config), open_cluster(config)
    cluster.source.load()
    with passes(config, host, cluster, dry_run=config.dry_run) as one_pass:
        status, state = one_pass().status, cluster.source.inputs().state
    assert state is not None

    # Beside a running agent, a plan has no cause to call the Node's capacity stale.
    offer, audit = None if config.dry_run else status.offer, open_audit(config)
    cluster.evictions.submit(status.evictions)
    cluster.send_capacity(state, offer)
    if audit:
        audit.add_writes(status.writes)
    cluster.evictions.flush(only_round=True)
    attempts = cluster.record_evictions(audit)
    if refusals := tuple(attempt.notice for attempt in attempts if attempt.cause):
        cluster.send_capacity(state, offer)  # these pods count again
    notices = (*status.notices, *cluster.notices, *_flush(audit))
    if cluster.recorder:
        for notice in notices:
            cluster.recorder.record(notice)
        cluster.recorder.flush()
    evictions = tuple(each.eviction for each in attempts if each.verdict in (Verdict.EVICTED, Verdict.REPORTED))
    published = not (cluster.publisher and cluster.publisher.failed)
    return replace(status, notices=notices + refusals, evictions=evictions), published


def restore(config: Config) -> tuple[Status, bool]:
    """Write the originals back. Return what was undone, and whether that was everything."""
    host = open_host(config)
    unopened = Journal(config.state_dir, host.boot_id())
    if absence := unopened.absence():
        if unopened.ever_locked and not config.dry_run:  # an agent that is yet to write must still be stopped first
            unopened.lock()
            unopened.close()
        return Status(notices=(absence,)), True
    hangs = HangWatch(host.tree.files)
    with (
        closing(open_journal(host, config.state_dir, dry_run=config.dry_run)) as journal,
        sole_writer(host.tree, dry_run=config.dry_run),
        ExitStack() as enforcers,
    ):

        def undo() -> tuple[list[Write], list[Notice]]:
            unread, writer = _follow_resizes(config, host, journal), Writer(journal, config.dry_run)
            enforcer = Enforcer(host.tunable_files, host.resctrl, writer, (), single_pass=True)
            enforcers.callback(enforcer.close)
            return enforcer.restore(), [*unread, *enforcer.notices]

        writes, notices = hangs.run(undo)
        host.tree.close_except(())
        if audit := open_audit(config):
            audit.add_writes(writes)
        notices += (*hangs.notices, *_flush(audit))
        status = Status(notices=tuple(dict.fromkeys(notices)), writes=tuple(writes))
        return status, config.dry_run or (journal.complete and not any(journal))


def _follow_resizes(config: Config, host: Host, journal: Journal) -> tuple[Notice, ...]:
    """Update the originals from the pods' status. No file shows a resize to the very value that we held."""
    if not (config.manifests or config.node_name) or not any(entry.basis for entry in journal):
        return ()
    try:
        objects = load_cluster(config).source.inputs().state
        assert objects is not None
        observer = Observer(host, LayerStore(config.state_dir, writable=False), config.intervals, Usage())
        pods = observer.observe(objects, 0, 0).pods
    except (CgroupError, ClusterError, HostError, InputError, OSError) as error:
        cause = str(error).split("\n")[0]
        return (Notice(Reason.CLUSTER_UNUSABLE, f"only the journal is followed, as the pods cannot be read: {cause}"),)
    for pod in pods:
        reader = CgroupReader(host.tree, dict(journal.entries(pod.cgroup)) if pod.cgroup else {}, pod)
        for entry, knob, state in reader.still_ours():
            original = state.current if reader.is_being_resized_to(entry.place, knob, state.current) else state.original
            journal.settle([replace(entry, original=knob.render(original), basis=state.basis)])
    return ()


def _flush(audit: AuditLog | None) -> tuple[Notice, ...]:
    if audit:
        audit.flush()
    return audit.notices if audit else ()
