from tests.queues.conftest import command, empty_cluster, queue_server

__all__ = ["command", "empty_cluster", "queue_server"]
