"""Sends a query to the running agent or, if there is none, to a dry run."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from koordlet.agent import query_socket
from koordlet.agent.hangs import HangWatch
from koordlet.agent.inspection import Inspection
from koordlet.agent.wiring import Cluster, Config, open_cluster, open_host, open_pipeline
from koordlet.host.kernel import Host, HostError
from koordlet.insight.questions import Answer, NotReady, Question, answer
from koordlet.model.status import Status


def ask_agent(state_dir: Path, question: Question, timeout_s: float = query_socket.TIMEOUT_S) -> Answer | None:
    """Return the running agent's answer, or None if no agent runs here."""
    reply = query_socket.ask(state_dir, msgspec.json.encode(question), timeout_s)
    try:
        return None if reply is None else msgspec.json.decode(reply, type=Answer)
    except msgspec.DecodeError as error:
        raise HostError("the running agent's answer makes no sense; use the koordlet of its own release") from error


def ask_once(config: Config, question: Question) -> Answer:
    if found := ask_agent(config.state_dir, question):
        return require_ready(found)
    with previewing(config, open_host(config), load_cluster(config)) as inspect:
        return answer(inspect(), question)


def require_ready(found: Answer) -> Answer:
    if isinstance(found, NotReady):
        causes = found.causes or ("the first list of objects has not arrived",)
        raise HostError("\n".join(("the running agent is not ready; `koordlet doctor` says more", *causes)))
    return found


def load_cluster(config: Config) -> Cluster:
    cluster = open_cluster(replace(config, dry_run=True))
    cluster.source.load()
    return cluster


@contextmanager
def previewing(config: Config, host: Host, cluster: Cluster) -> Iterator[Callable[[], Inspection]]:
    """Yield a function that makes one dry-run pass at each call, as `plan` does."""
    intervals = replace(config.intervals, single_pass=True)
    with closing(open_pipeline(host, replace(config, dry_run=True), intervals)) as pipeline:
        state = cluster.source.inputs().state
        assert state is not None
        hangs = HangWatch(host.tree.files)
        if hangs.run(partial(pipeline.take_baseline, state)):
            time.sleep(max(intervals.collect_s, 0))

        def inspect() -> Inspection:
            inputs = cluster.source.inputs()
            status = hangs.run(partial(pipeline.tick, inputs.state, {})) if inputs.state else Status()
            notices = (*config.notices, *inputs.notices, *status.notices, *hangs.notices)
            return Inspection(config, host, cluster, pipeline, replace(status, notices=notices))

        yield inspect
