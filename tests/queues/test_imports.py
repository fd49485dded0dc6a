import subprocess
import sys

COMMANDS = (
    "queues.fit",
    "queues.requests",
    "queues.printing",
    "queues.submitted.reader",
    "queues.overview.tables",
    "controller.admission.controller",
)
NODE_AGENT = tuple(f"koordlet.{name}" for name in ("agent", "cluster", "enforce", "features", "host", "nri"))


def test_the_cluster_wide_commands_load_nothing_of_the_node_agent():
    program = f"import sys, {', '.join(f'koordlet.{name}' for name in COMMANDS)}; print(*sys.modules)"

    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()

    assert "koordlet.queues.fit" in modules
    assert [name for name in modules if name.startswith(NODE_AGENT)] == []
