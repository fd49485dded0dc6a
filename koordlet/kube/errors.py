"""How a request to the API server fails."""

from http import HTTPStatus

from msgspec import Struct

from koordlet.api.errors import OperatorError


class Cause(Struct, frozen=True):
    reason: str = ""
    message: str = ""


class Details(Struct, frozen=True):
    name: str = ""
    causes: tuple[Cause, ...] = ()


class StatusBody(Struct, frozen=True):
    """The Status object in an error response. It is empty if there was none, as from a proxy."""

    reason: str = ""
    message: str = ""
    details: Details = Details()


class ClusterError(OperatorError):
    """Objects cannot be read or written."""


class ApiError(ClusterError):
    """The message holds nothing that changes from one attempt to the next, such as a port or a time."""

    def __init__(self, message: str, status: int = 0, retry_after_s: float = 0, *, remedy: str = "") -> None:
        super().__init__(message, remedy=remedy.removesuffix("."))  # callers go on with the sentence
        self.status = status  # 0 if there was no answer
        self.retry_after_s = retry_after_s
        self.remedy = remedy
        self.body = StatusBody()


class UnavailableError(ApiError):
    """The request may work later: it got no answer, a garbled one, a 5xx or a 429."""


class ForbiddenError(ApiError):
    pass


class NotFoundError(ApiError):
    pass


class ConflictError(ApiError):
    pass


class ExpiredError(ApiError):
    """The server no longer has the history that was asked for."""


def error_for(status: int, message: str, retry_after_s: float = 0, *, remedy: str = "") -> ApiError:
    kinds: dict[int, type[ApiError]] = {
        HTTPStatus.FORBIDDEN: ForbiddenError,
        HTTPStatus.NOT_FOUND: NotFoundError,
        HTTPStatus.CONFLICT: ConflictError,
        HTTPStatus.GONE: ExpiredError,
        HTTPStatus.TOO_MANY_REQUESTS: UnavailableError,
    }
    kind = UnavailableError if status >= HTTPStatus.INTERNAL_SERVER_ERROR else kinds.get(status, ApiError)
    return kind(message, status, retry_after_s, remedy=remedy)
