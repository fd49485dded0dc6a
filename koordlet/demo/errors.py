"""What can stop the demo."""

from koordlet.host.kernel import HostError


class DemoError(HostError):
    """The demo cannot go on. The message says why."""


class NoScratchError(DemoError):
    """This host has no real cgroups to lend. The message says why."""
