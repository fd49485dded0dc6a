"""All that it takes to reach an API server."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from koordlet.kube.errors import ClusterError


class Tls(Struct, frozen=True):
    """In PEM. They are contents and not paths, so that a rotation shows as a change."""

    authority: bytes = b""  # without one, the system's are trusted
    certificate: bytes = b""
    key: bytes = b""
    verify: bool = True
    server_name: str = ""


class Credentials(Struct, frozen=True):
    host: str  # a URL, which may have a path
    authorization: str = ""  # the header
    tls: Tls = Tls()
    proxy: str = ""  # without one, the proxy variables count
    impersonation: tuple[tuple[str, str], ...] = ()  # headers
    expires_s: float | None = None  # by the wall clock, if a plugin has said


Loader = Callable[[], Credentials]  # reads them afresh, or raises ClusterError


def read_file(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ClusterError(f"cannot read {path.name}: {error.strerror}") from error
    if not content.strip():
        raise ClusterError(f"{path.name} is empty")
    return content


def header_value(text: str) -> str:
    """Return the text as `http.client` takes it. A token file often ends in a newline, which no header may hold."""
    return " ".join(text.strip().splitlines()).encode(errors="replace").decode("latin-1")
