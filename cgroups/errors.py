"""The kernel's facts about a failure. Callers add the remedy."""


class CgroupError(Exception):
    pass


class NotMountedError(CgroupError):
    """The root holds neither a v2 hierarchy nor a v1 CPU controller."""


class GoneError(CgroupError):
    """The cgroup was removed, which can happen at any moment."""


class UnreadableError(CgroupError):
    """A file cannot be read, or does not hold what the kernel writes there."""


class RefusedError(CgroupError):
    def __init__(self, path: str, text: str, errno: int | None, cause: str | None) -> None:
        super().__init__(f"writing {text!r} to {path}: {cause}")
        self.path, self.text, self.errno, self.cause = path, text, errno, cause
