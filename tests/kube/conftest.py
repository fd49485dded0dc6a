from tests.cluster.conftest import follow, mock, no_surroundings, own_apiserver

__all__ = ["follow", "mock", "no_surroundings", "own_apiserver"]
