"""One reading of any resource across the cluster, as typed objects."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import Raw

from koordlet.api.errors import InputError, quoted
from koordlet.api.objects import T, Wire, decode_json
from koordlet.cluster.source import ClusterError
from koordlet.kube.client import Client
from koordlet.kube.errors import NotFoundError, UnavailableError
from koordlet.kube.paging import Pages
from koordlet.kube.store import Header
from koordlet.queues.objects import kueue

UNFINISHED_PODS = "status.phase!=Succeeded,status.phase!=Failed"


class _Version(Wire, frozen=True):
    version: str


class _Group(Wire, frozen=True):
    versions: tuple[_Version, ...]


class Lister:
    """An object that cannot be read spoils only itself: it is left out, and named in `problems`."""

    def __init__(self, client: Client) -> None:
        self.problems: list[str] = []
        self._client = client

    def each(self, kind: type[T], plural: str, api_version: str | None = "v1", selector: str = "") -> Iterator[T]:
        """From all namespaces, page by page. There are none if the CRD is missing, or `api_version` is None."""
        if api_version is None:
            return
        grouped = "/" in api_version
        try:
            for item in Pages(self._client, f"/{'apis' if grouped else 'api'}/{api_version}/{plural}", selector):
                try:
                    yield decode_json(item, kind)
                except InputError as error:
                    self.problems.append(f"{plural} {_name_of(item)} is left out: {error}")
        except NotFoundError:
            if not grouped:
                raise

    def kueue_version(self) -> str | None:
        """Such as `kueue.x-k8s.io/v1beta2`, or None if Kueue is not installed."""
        return self.served_version(kueue.GROUP, kueue.VERSIONS)

    def served_version(self, group: str, known: Sequence[str]) -> str | None:
        """The first known version that is served, with its group. Raises ClusterError if only others are."""
        try:
            served = [each.version for each in decode_json(self._client.send("get", f"/apis/{group}"), _Group).versions]
        except NotFoundError:
            return None
        except InputError as error:
            raise UnavailableError(f"the API server at {self._client.host} sent a garbled answer") from error
        for version in known:
            if version in served:
                return f"{group}/{version}"
        raise ClusterError(
            f"unknown API version: the cluster serves {group} as {', '.join(map(quoted, served))}, "
            f"but this release of koordlet knows only {' and '.join(known)}"
        )


def _name_of(item: Raw) -> str:
    with suppress(InputError):
        identity = decode_json(item, Header).metadata
        return f"{identity.namespace}/{identity.name}".removeprefix("/")
    return "without a name"
