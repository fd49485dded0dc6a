"""Errors that stop the demo."""


class DemoError(Exception):
    """The demo cannot go on. The message says why."""


class NoScratchError(DemoError):
    """Scratch cgroups cannot be created on this host. The message says why."""
