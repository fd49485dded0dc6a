"""Requests to the API server. The only module that imports `kubernetes`."""

import os
import ssl
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, Literal

import msgspec
import urllib3
import yaml
from kubernetes.client import ApiClient, Configuration
from kubernetes.client.exceptions import ApiException
from kubernetes.config import load_kube_config
from kubernetes.config.incluster_config import InClusterConfigLoader

from koordlet.cluster.errors import ApiError, StatusBody, UnavailableError, error_for
from koordlet.cluster.pacing import TokenBucket
from koordlet.cluster.source import ClusterError

Verb = Literal["get", "list", "watch", "create", "update", "patch", "apply"]
Loader = Callable[[Any], None]  # fills in a kubernetes Configuration

SERVICE_ACCOUNT_FOLDER = Path("/var/run/secrets/kubernetes.io/serviceaccount")
CONNECT_TIMEOUT_S = 5
READ_TIMEOUT_S = 20
TOKEN_MAX_AGE_S = 60
MAX_RETRY_AFTER_S = 300
MAX_MESSAGE_CHARS = 300

_METHODS = {"create": "POST", "update": "PUT", "patch": "PATCH", "apply": "PATCH"}
_BODY_TYPES = {"patch": "merge-patch+json", "apply": "apply-patch+yaml"}


class Stream:
    """The open response to a watch."""

    def __init__(self, response: urllib3.BaseHTTPResponse, deadline_s: float) -> None:
        self._response = response
        self._deadline_s = deadline_s

    def lines(self) -> Iterator[bytes]:
        """Until the server ends the watch, the connection breaks or the deadline passes: all are routine."""
        # A read timeout bounds only the silence between two bytes.
        timer = threading.Timer(self._deadline_s, self.abort)
        timer.daemon = True
        timer.start()
        try:
            with suppress(urllib3.exceptions.HTTPError, OSError):
                yield from self._response
        finally:
            timer.cancel()
            self._response.close()
            self._response.release_conn()

    def abort(self) -> None:
        """From any thread. `close()` would wait for the read."""
        with suppress(OSError, RuntimeError, ValueError):  # it has ended already
            self._response.shutdown()


class Client:
    """Safe to share between threads. It retries nothing but a 401: callers back off for themselves."""

    def __init__(self, load: Loader, qps: float, burst: int, clock: Callable[[], float]) -> None:
        self.requests: Counter[tuple[str, str]] = Counter()  # by verb and status code; "0" is no answer
        self._load = load
        self._clock = clock
        self._configuration = _configure(load)
        self._token_read_at_s = clock()
        self.host: str = self._configuration.host
        self._api = ApiClient(self._configuration)
        self._api.user_agent = "koordlet"
        self._bucket = TokenBucket(qps, max(burst, 1), clock()) if qps > 0 else None
        self._lock = threading.Lock()

    def send(self, verb: Verb, path: str, query: Mapping[str, str] | None = None, body: object = None) -> bytes:
        """The response's body, or an ApiError. A patch is a JSON merge patch, and an apply is server-side."""
        response = self._open(verb, path, query or {}, body, READ_TIMEOUT_S)
        with self._network_errors():
            return response.data

    def watch(self, path: str, query: Mapping[str, str], deadline_s: float) -> Stream:
        return Stream(self._open("watch", path, {**query, "watch": "true"}, None, deadline_s), deadline_s)

    def _open(
        self, verb: Verb, path: str, query: Mapping[str, str], body: object, silence_s: float
    ) -> urllib3.BaseHTTPResponse:
        if self._clock() - self._token_read_at_s >= TOKEN_MAX_AGE_S:
            self._reread_token()
        token = self._configuration.api_key
        attempt = partial(self._attempt, verb, path, query, body, silence_s)
        with self._network_errors():
            response = attempt()
            if response.status == HTTPStatus.UNAUTHORIZED:
                self._reread_token()
                if self._configuration.api_key != token:
                    response.drain_conn()
                    response = attempt()
            if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                raise self._refusal(response)
        return response

    def _attempt(
        self, verb: Verb, path: str, query: Mapping[str, str], body: object, silence_s: float
    ) -> urllib3.BaseHTTPResponse:
        with self._lock:
            wait_s = self._bucket.reserve_s(self._clock()) if self._bucket else 0
        if wait_s:
            time.sleep(wait_s)
        headers = {"Accept": "application/json"}
        if body is not None:
            headers["Content-Type"] = f"application/{_BODY_TYPES.get(verb, 'json')}"
        request = self._api.param_serialize(
            _METHODS.get(verb, "GET"),
            path,
            query_params=list(query.items()),
            header_params=headers,
            body=msgspec.json.encode(body) if verb == "apply" else body,
            auth_settings=["BearerToken"],
        )
        status = 0
        try:
            answer = self._api.call_api(*request, _request_timeout=(CONNECT_TIMEOUT_S, silence_s))
            response: urllib3.BaseHTTPResponse = answer.response
            status = response.status
            return response
        finally:
            with self._lock:
                self.requests[verb, str(status)] += 1

    def _reread_token(self) -> None:
        self._token_read_at_s = self._clock()
        with suppress(ClusterError):  # the file may be in mid-rotation, and the old token may still do
            fresh = _configure(self._load)
            # After `kubectl config use-context`, the token is another cluster's.
            if fresh.host == self.host and fresh.api_key:
                self._configuration.api_key = fresh.api_key

    def _refusal(self, response: urllib3.BaseHTTPResponse) -> ApiError:
        message, body = f"the API server at {self.host} answered {response.status}", StatusBody()
        with suppress(msgspec.DecodeError, ValueError):  # a proxy's answer is no Status
            body = msgspec.json.decode(response.data, type=StatusBody)
        if response.status == HTTPStatus.UNAUTHORIZED:
            message += ": it does not accept the agent's credentials. Renew the token or certificate"
        elif response.status < HTTPStatus.INTERNAL_SERVER_ERROR and body.message:
            message += f": {body.message[:MAX_MESSAGE_CHARS]}"
        response.drain_conn()
        asked = response.headers.get("Retry-After", "")
        retry_after_s = min(float(asked), MAX_RETRY_AFTER_S) if asked.isdecimal() else 0
        error = error_for(response.status, message, retry_after_s)
        error.body = body
        return error

    @contextmanager
    def _network_errors(self) -> Iterator[None]:
        try:
            yield
        except (urllib3.exceptions.HTTPError, ApiException, OSError) as error:
            cause: BaseException = error
            while not isinstance(cause, OSError) and (deeper := cause.__cause__ or cause.__context__):
                cause = deeper
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise ApiError(
                    f"the certificate of {self.host} is not trusted: {cause.verify_message}. "
                    "Check the server's address and the certificate authority"
                ) from error
            why = getattr(cause, "strerror", None) or type(cause).__name__
            raise UnavailableError(f"cannot reach the API server at {self.host}: {why}") from error


def connect(
    kubeconfig: Path | None,
    qps: float,
    burst: int,
    *,
    account_folder: Path = SERVICE_ACCOUNT_FOLDER,
    clock: Callable[[], float] = time.monotonic,
) -> Client:
    """Read the credentials; no request is made yet. A `qps` of 0 or less means no limit."""
    usual = os.path.expanduser("~/.kube/config")
    load: Loader
    if kubeconfig:
        origin, load = f"--kubeconfig={kubeconfig}", partial(_load_kubeconfig, str(kubeconfig))
    elif paths := os.environ.get("KUBECONFIG"):
        origin, load = f"KUBECONFIG={paths}", partial(_load_kubeconfig, paths)
    elif os.environ.get("KUBERNETES_SERVICE_HOST"):
        origin, load = f"the service account in {account_folder}", partial(_load_account, account_folder)
    elif os.path.exists(usual):
        origin, load = usual, partial(_load_kubeconfig, usual)
    else:
        origin, load = "any API server", _load_nothing
    try:
        return Client(load, qps, burst, clock)
    except ClusterError as error:
        raise ClusterError(
            f"cannot use {origin}: {error}. Name a working kubeconfig with --kubeconfig or KUBECONFIG, "
            "run in a pod with a service account token, or read objects from a folder with --manifests=DIR."
        ) from error


def _load_kubeconfig(paths: str, configuration: Any) -> None:
    if not any(os.path.exists(os.path.expanduser(path)) for path in paths.split(os.pathsep)):
        raise ClusterError("there is no such file")
    load_kube_config(paths, client_configuration=configuration, persist_config=False)


def _load_account(folder: Path, configuration: Any) -> None:
    InClusterConfigLoader(str(folder / "token"), str(folder / "ca.crt")).load_and_set(configuration)


def _load_nothing(_configuration: Any) -> None:
    raise ClusterError("this is not a pod, and there is no ~/.kube/config")


def _configure(load: Loader) -> Any:
    configuration = Configuration(host="")  # the default is localhost
    try:
        load(configuration)
    except yaml.YAMLError as error:  # its text may quote a secret
        mark = getattr(error, "problem_mark", None)
        raise ClusterError("it is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from error
    except Exception as error:  # the loaders check little, so a wrong shape raises anything
        raise ClusterError(str(error).rstrip(".")) from error
    if not configuration.host:
        raise ClusterError("it names no server")
    # A token file often ends in a newline, which no header may hold.
    configuration.api_key = {name: " ".join(key.split()) for name, key in configuration.api_key.items()}
    configuration.refresh_api_key_hook = None  # it would not reread a tokenFile, nor anything on a 401
    configuration.keep_alive = True
    configuration.retries = False
    configuration.connection_pool_maxsize = 8  # four watches and the writers
    return configuration
