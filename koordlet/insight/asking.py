"""Sends a query to the running agent or, if there is none, to a dry run."""

import sys
from pathlib import Path

import msgspec

from koordlet.agent import query_socket
from koordlet.agent.oneshot import load_cluster, passes
from koordlet.agent.wiring import Config, open_host
from koordlet.host.kernel import HostError
from koordlet.insight.questions import AboutHealth, Answer, NotReady, Question, answer


def ask_agent(state_dir: Path, question: Question, timeout_s: float = query_socket.TIMEOUT_S) -> Answer | None:
    """Return the running agent's answer, or None if no agent runs here."""
    reply = query_socket.ask(state_dir, msgspec.json.encode(question), timeout_s)
    try:
        return None if reply is None else msgspec.json.decode(reply, type=Answer)
    except msgspec.DecodeError as error:
        raise HostError("the running agent's answer makes no sense; use the koordlet of its own release") from error


def has_agent(state_dir: Path) -> bool:
    return sys.platform == "linux" and ask_agent(state_dir, AboutHealth()) is not None


def ask_once(config: Config, question: Question) -> Answer:
    if found := ask_agent(config.state_dir, question):
        return require_ready(found)
    with passes(config, open_host(config), load_cluster(config), dry_run=True) as inspect:
        return answer(inspect(), question)


def require_ready(found: Answer) -> Answer:
    if isinstance(found, NotReady):
        causes = found.causes or ("the first list of objects has not arrived",)
        raise HostError("\n".join(("the running agent is not ready; `koordlet doctor` says more", *causes)))
    return found
