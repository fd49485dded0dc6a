from tests.cli.conftest import koordlet, node  # noqa: F401 (fixtures)
