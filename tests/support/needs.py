"""What some tests need of the machine."""

import os

import pytest


def skip_or_fail(reason):
    """CI promises root and an API server, so a skip there would hide a broken set-up."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI must not skip this test: {reason}")
    pytest.skip(reason)
