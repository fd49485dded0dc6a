from tests.cluster.conftest import follow

__all__ = ["follow"]
