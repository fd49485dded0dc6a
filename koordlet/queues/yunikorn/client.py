"""Reads YuniKorn's REST API. It sends only GET, and follows no redirect."""

import threading
import zlib
from concurrent.futures import Future
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import quote

import urllib3

from koordlet.api.errors import InputError, quoted
from koordlet.api.objects import T, Wire, decode_json
from koordlet.api.quantity import show_bytes
from koordlet.kube.client import MAX_MESSAGE_CHARS
from koordlet.kube.errors import ApiError, NotFoundError, UnavailableError, error_for
from koordlet.kube.transport import root_cause
from koordlet.queues.yunikorn import responses

MAX_RESPONSE_BYTES = 256 * 2**20  # nothing is paged, and the nodes come with all their pods
MAX_PARTITIONS = 100  # each takes four requests
_ROOT = "/ws/v1"
_HEADERS = {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": "koordlet"}
_GZIP = 16 + zlib.MAX_WBITS


class _ErrorBody(Wire, frozen=True):
    message: str


class YuniKorn:
    """A client whose every failure is an ApiError that names the address. `timeout_s` bounds each whole request."""

    def __init__(self, address: str, timeout_s: float, max_bytes: int = MAX_RESPONSE_BYTES) -> None:
        self.url = _base_url(address)
        self._timeout_s, self._max_bytes = timeout_s, max_bytes
        self._pool = urllib3.PoolManager(retries=False, headers=_HEADERS)

    def read(self) -> responses.Reading:
        try:
            partitions = sorted(self._get("/partitions", tuple[responses.Partition, ...]), key=lambda each: each.name)
        except NotFoundError as error:
            message = f"unknown API version: {self.url} does not serve {_ROOT}/partitions"
            raise ApiError(message, remedy="Name the REST service of YuniKorn 1.x, usually on port 9080.") from error
        if len(partitions) > MAX_PARTITIONS:
            raise ApiError(f"YuniKorn at {self.url} has {len(partitions)} partitions; the limit is {MAX_PARTITIONS}")
        # Usage is asked of a partition, but every partition answers with that of all.
        users, groups = (
            self._get(f"{_path(partitions[0])}/usage/{kind}", tuple[responses.Tracker, ...]) if partitions else ()
            for kind in ("users", "groups")
        )
        health = None
        with suppress(NotFoundError):
            health = self._get("/scheduler/healthcheck", responses.Health)
        return responses.Reading(tuple(map(self._read_partition, partitions)), users, groups, health)

    def _read_partition(self, partition: responses.Partition) -> responses.PartitionReading:
        path = _path(partition)
        active = self._get(f"{path}/applications/active", tuple[responses.Application, ...])
        rejected = self._get(f"{path}/applications/rejected", tuple[responses.Application, ...])
        root = self._get(f"{path}/queues", responses.Queue)
        nodes = self._get(f"{path}/nodes", tuple[responses.Node, ...])
        return responses.PartitionReading(partition, root, (*active, *rejected), nodes)

    def _get(self, path: str, kind: type[T]) -> T:
        path = _ROOT + path
        status, body = self._fetch_with_deadline(path)
        if status != HTTPStatus.OK:
            message = f"YuniKorn at {self.url} answered {status} to {path}"
            with suppress(InputError):  # a proxy's answer has no such body
                message += f": {decode_json(body, _ErrorBody).message[:MAX_MESSAGE_CHARS]}"
            redirect = HTTPStatus.MULTIPLE_CHOICES <= status < HTTPStatus.BAD_REQUEST
            raise error_for(status, message, remedy="Redirects are not followed: name the final address." * redirect)
        try:
            return decode_json(body, kind)
        except InputError as error:
            message = f"{self.url}{path} is not what YuniKorn's API v1 answers ({str(error)[:MAX_MESSAGE_CHARS]})"
            raise ApiError(message, remedy="Check the address, and YuniKorn's version.") from error

    def _fetch_with_deadline(self, path: str) -> tuple[int, bytes]:
        """Fetch on a thread, as a socket's timeout bounds neither a DNS lookup nor a response that trickles."""
        answer: Future[tuple[int, bytes]] = Future()

        def fetch() -> None:
            try:
                answer.set_result(self._fetch(path))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=fetch, daemon=True).start()
        try:
            return answer.result(self._timeout_s)
        except (TimeoutError, urllib3.exceptions.ReadTimeoutError) as error:
            message = f"YuniKorn at {self.url} did not answer {path} in full within {self._timeout_s:g} s"
            raise UnavailableError(message) from error
        except zlib.error as error:
            raise UnavailableError(f"YuniKorn at {self.url} sent broken gzip for {path}") from error
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise UnavailableError(f"cannot reach YuniKorn at {self.url}: {_cause(error)}") from error

    def _fetch(self, path: str) -> tuple[int, bytes]:
        # The socket's own timeout only lets the thread end, a little after it has been given up.
        url, timeout_s = self.url + path, self._timeout_s + 1
        with self._pool.urlopen("GET", url, redirect=False, timeout=timeout_s, preload_content=False) as response:
            gzip = zlib.decompressobj(_GZIP) if response.headers.get("Content-Encoding") == "gzip" else None
            body, received_bytes = bytearray(), 0
            for chunk in response.stream(decode_content=False):
                received_bytes += len(chunk)
                body += gzip.decompress(chunk, self._max_bytes + 1 - len(body)) if gzip else chunk
                if max(received_bytes, len(body)) > self._max_bytes:
                    limit = show_bytes(self._max_bytes)
                    raise ApiError(f"the answer of YuniKorn at {self.url} to {path} is over the limit of {limit}")
            if gzip and not gzip.eof:
                raise zlib.error("cut short")
            return response.status, bytes(body)


def _path(partition: responses.Partition) -> str:
    return f"/partition/{quote(partition.name, safe='')}"


def _base_url(address: str) -> str:
    """Normalize an address. Accept `host:port`, a proxy's path, and an address that ends in `/ws/v1`."""
    if "@" in address:  # not quoted back, as it may hold a password
        raise InputError("YuniKorn's address must not hold a user or password")
    with suppress(urllib3.exceptions.LocationParseError):
        url = urllib3.util.parse_url(address.strip() if "://" in address else f"http://{address.strip()}")
        if url.scheme in ("http", "https") and url.host and url.query is None and url.fragment is None:
            return url.url.rstrip("/").removesuffix(_ROOT)
    raise InputError(f"{quoted(address)} is not an address such as http://localhost:9080")


def _cause(error: BaseException) -> str:
    cause = root_cause(error)
    return (cause.strerror or str(cause)) if isinstance(cause, OSError) else "its answer is not HTTP, or was cut short"
