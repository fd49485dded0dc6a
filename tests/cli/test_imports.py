"""Every node pays for what the daemon imports."""

import subprocess
import sys

NOT_THE_DAEMONS = (
    "koordlet.queues",
    "koordlet.insight",
    "koordlet.validation",
    "koordlet.demo",
    "koordlet.testing",
    "rich",
)


def test_the_daemon_loads_nothing_that_only_other_commands_need():
    program = "import sys, koordlet.cli.main, koordlet.agent.daemon, koordlet.cluster.apiserver; print(*sys.modules)"

    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()

    assert "koordlet.agent.daemon" in modules
    assert [name for name in modules if name.startswith(NOT_THE_DAEMONS)] == []
