"""How a request to the API server fails."""

from http import HTTPStatus

from msgspec import Struct

from koordlet.cluster.source import ClusterError


class Cause(Struct, frozen=True):
    reason: str = ""
    message: str = ""


class Details(Struct, frozen=True):
    name: str = ""
    causes: tuple[Cause, ...] = ()


class StatusBody(Struct, frozen=True):
    """The API server's own account of a refusal. Empty if the answer had none, as a proxy's has not."""

    reason: str = ""
    message: str = ""
    details: Details = Details()


class ApiError(ClusterError):
    """The message holds nothing that changes from one attempt to the next, such as a port or a time."""

    def __init__(self, message: str, status: int = 0, retry_after_s: float = 0) -> None:
        super().__init__(message)
        self.status = status  # 0 if there was no answer
        self.retry_after_s = retry_after_s
        self.body = StatusBody()


class UnavailableError(ApiError):
    """No answer, a garbled one, a 5xx or a 429: the same request may work later."""


class ForbiddenError(ApiError):
    pass


class NotFoundError(ApiError):
    pass


class ConflictError(ApiError):
    pass


class ExpiredError(ApiError):
    """The server no longer has the history that was asked for."""


def error_for(status: int, message: str, retry_after_s: float = 0) -> ApiError:
    kinds: dict[int, type[ApiError]] = {
        HTTPStatus.FORBIDDEN: ForbiddenError,
        HTTPStatus.NOT_FOUND: NotFoundError,
        HTTPStatus.CONFLICT: ConflictError,
        HTTPStatus.GONE: ExpiredError,
        HTTPStatus.TOO_MANY_REQUESTS: UnavailableError,
    }
    kind = UnavailableError if status >= HTTPStatus.INTERNAL_SERVER_ERROR else kinds.get(status, ApiError)
    return kind(message, status, retry_after_s)
