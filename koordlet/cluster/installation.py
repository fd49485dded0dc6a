"""Reads the agent's namespace and the defaults file."""

from pathlib import Path

from koordlet.api.documents import MAX_LAYER_BYTES
from koordlet.api.errors import InputError
from koordlet.api.installation import DefaultsFile, Installation
from koordlet.api.names import NAMESPACE

NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
DEFAULTS_FILE = Path("/etc/koordlet/defaults/defaults.yaml")


def read_installation(defaults_file: Path | None) -> Installation:
    """Read the namespace and the defaults file, which must exist only if it was named."""
    try:
        namespace = NAMESPACE_FILE.read_text().strip()
    except (OSError, UnicodeError):
        namespace = ""
    return Installation(namespace or NAMESPACE, _read_defaults(defaults_file or DEFAULTS_FILE, bool(defaults_file)))


def _read_defaults(path: Path, required: bool) -> DefaultsFile | None:
    content = b""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_LAYER_BYTES + 1)
        if len(content) > MAX_LAYER_BYTES:
            raise InputError(f"it is longer than {MAX_LAYER_BYTES} bytes")
        from koordlet.manifests.parsing import parse, tidy  # only with a file, to spare PyYAML's memory

        data, *more = [each for each in parse(content) if each is not None] or [{}]
        if more or not isinstance(data, dict):
            raise InputError("expected one mapping, with keys such as colocation-config")
        return DefaultsFile(str(path), tidy(data))
    except OSError as error:
        absent = isinstance(error, FileNotFoundError) and not required
        return None if absent else DefaultsFile(str(path), problem=error.strerror or str(error))
    except InputError as error:
        return DefaultsFile(str(path), problem=str(error), text=content.decode(errors="replace"))
