"""A full node can have no inotify instance left."""

from tests.agent.process_kit import daemon, wait_until

EXHAUSTED = """
import errno, os, inotify_simple
def refuse(): raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
inotify_simple.INotify = refuse
from koordlet.cli.main import main
main()
"""


def test_the_agent_works_and_names_the_limit(node):
    agent = daemon(node)
    agent.command[1:3] = ["-c", EXHAUSTED]

    with agent:
        wait_until(node, "web/app", "burst", "200000")
        assert agent.stop() == 0

    assert agent.log.count("raise fs.inotify.max_user_instances") == 1
