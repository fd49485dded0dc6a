"""What `run --once`, `plan` and `restore` do."""

import time
from contextlib import closing

from msgspec.structs import replace

from koordlet.agent.pipeline import Pipeline, open_journal
from koordlet.agent.wiring import Config, open_cluster, open_host
from koordlet.enforce.enforcer import Enforcer
from koordlet.model.status import Status


def single_pass(config: Config) -> Status:
    host, cluster = open_host(config), open_cluster(config)
    cluster.source.load()
    inputs = cluster.source.inputs()
    assert inputs.state is not None
    with closing(Pipeline(host, config.state_dir, config.gates, config.intervals, dry_run=config.dry_run)) as pipeline:
        if pipeline.take_baseline(inputs.state):
            time.sleep(max(config.intervals.collect_s, 0))
        status = pipeline.tick(inputs.state)
    cluster.publish(status)
    notices = (*config.notices, *inputs.notices, *status.notices, *cluster.notices)
    if cluster.recorder:
        for notice in notices:
            cluster.recorder.record(notice)
        cluster.recorder.flush()
    return replace(status, notices=notices)


def restore(config: Config) -> tuple[Status, bool]:
    """What was undone, and whether that was everything."""
    host = open_host(config)
    with closing(open_journal(host, config.state_dir, dry_run=config.dry_run)) as journal:
        enforcer = Enforcer(host.tree, host.resctrl, journal, dry_run=config.dry_run)
        writes = enforcer.restore()
        status = Status(notices=tuple(dict.fromkeys(enforcer.notices)), writes=tuple(writes))
        return status, config.dry_run or not (journal.scopes() or journal.notices)
