"""The commands beside the real daemon."""

import json
import signal
import subprocess
import sys

import pytest

from koordlet.agent import query_socket
from koordlet.host.kernel import HostError
from tests.conformance.node import NODE_NAME
from tests.insight.kit import problems
from tests.insight.terminal import Terminal
from tests.support.apiserver import wait_for
from tests.support.daemon import Daemon

LEAVES_THE_SCREEN, SHOWS_THE_CURSOR = "\x1b[?1049l", "\x1b[?25h"


@pytest.fixture
def agent(node):
    with Daemon(node, NODE_NAME, f"--manifests={node.manifests}", "--collect-res-used-interval=200ms") as daemon:
        wait_for(lambda: node.read()["web/app", "burst"] == "200000", 60)
        yield daemon


def test_the_agents_state_and_gates_count_and_not_the_commands(koordlet, agent, node):
    def ask(*words):
        return koordlet(
            *words, "-o", "json", "--feature-gates=CPUBurst=false", "--cgroup-root-dir=/none", manifests=False
        )

    pod, explained, checkup, frame = (
        json.loads(ask(*words).out) for words in (["explain", "web"], ["explain", "node"], ["doctor"], ["top"])
    )

    assert {each["source"] for each in (pod, explained, checkup, frame)} == {"agent"}
    burst = next(each for each in pod["files"] if (each["owner"], each["file"]) == ("container app", "cpu.max.burst"))
    assert (burst["original"], burst["wanted"], burst["present"]) == ("0", "200000", "200000")
    assert [each["burstMilli"] for each in frame["pods"]] == [0, 2000]
    assert checkup["ok"]

    with pytest.raises(HostError, match="does not answer"):
        query_socket.ask(node.root / "state", b'{"type": "OfALaterRelease"}')
    for repairs in (1, 2, 3):
        node.write("web/app", "burst", 5)
        wait_for(lambda repairs=repairs: agent.metric("koordlet_drift_repairs_total") == repairs, 60)
    [(check, severity, said)] = problems(ask("doctor").out)
    assert (check, severity, "was written over 3 times" in said) == ("rivals", "error", True)


def test_the_daemon_loads_these_modules_only_when_asked_and_rich_never():
    code = """if True:
        import sys, koordlet.cli.main, koordlet.agent.daemon
        print([name for name in sys.modules if name.startswith(("koordlet.insight", "rich"))])
        import koordlet.insight.questions
        print([name for name in sys.modules if name.startswith(("kubernetes", "rich"))])
    """

    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n[]\n"


def test_top_through_a_resize_and_an_agent_that_goes_away(agent):
    with Terminal([*agent.command, "top"], agent.environment) as terminal:
        terminal.expect("from the running agent")
        terminal.expect("Quit: q")
        assert "Memory" not in terminal.read()
        terminal.resize(160, 50)
        terminal.expect("Memory")
        terminal.type("x\x1b[At")
        terminal.expect("by throttling")

        agent.stop(signal.SIGKILL)
        terminal.expect("These figures are old: the agent has stopped")
        assert "default/web" in terminal.expect("Quit: q")
        agent.start()
        wait_for(lambda: "are old" not in terminal.expect("Quit: q"), 90)
        terminal.type("q")

        assert terminal.wait() == 0
        assert LEAVES_THE_SCREEN in terminal.read()
        assert terminal.present_modes() == terminal.modes


@pytest.mark.parametrize("end", [lambda t: t.type("\x03"), lambda t: t.process.terminate()], ids=["Ctrl-C", "SIGTERM"])
def test_top_as_a_preview_puts_the_terminal_back(node, end):
    idle = Daemon(node, NODE_NAME, f"--manifests={node.manifests}", "--collect-res-used-interval=50ms")
    with Terminal([*idle.command, "top"], idle.environment) as terminal:
        terminal.expect("a preview")
        assert terminal.present_modes() != terminal.modes

        end(terminal)

        assert terminal.wait() == 0
        rest = terminal.read()
        assert (LEAVES_THE_SCREEN in rest, SHOWS_THE_CURSOR in rest, "Traceback" in rest) == (True, True, False)
        assert terminal.present_modes() == terminal.modes
