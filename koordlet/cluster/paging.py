"""A list that is too long to hold as one response."""

from collections.abc import Iterator

from msgspec import Raw, field

from koordlet.api.errors import InputError
from koordlet.api.objects import Wire, decode_json
from koordlet.cluster.client import Client
from koordlet.cluster.errors import UnavailableError

PAGE_SIZE = 500


class _Position(Wire, frozen=True):
    resource_version: str = ""
    next_page: str = field(default="", name="continue")


class _Page(Wire, frozen=True):
    metadata: _Position
    items: tuple[Raw, ...] | None


class Pages:
    """Every item of one consistent list, with one page in memory at a time."""

    def __init__(self, client: Client, path: str, selector: str = "") -> None:
        self.version = ""  # where a watch would start; known once the first page is in
        self._client = client
        self._path = path
        self._selector = selector

    def __iter__(self) -> Iterator[Raw]:
        query = {"fieldSelector": self._selector, "limit": str(PAGE_SIZE)}
        while True:
            try:
                page = decode_json(self._client.send("list", self._path, query), _Page)
            except InputError as error:
                raise UnavailableError(f"the API server at {self._client.host} sent a garbled answer") from error
            self.version = page.metadata.resource_version
            yield from page.items or ()
            if not page.metadata.next_page:
                return
            query["continue"] = page.metadata.next_page
