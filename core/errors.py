"""Errors that use cases raise. The message is shown to the user, and names the cause and any fix."""


class Refused(Exception):
    """The request is well formed, but the current state does not allow it."""

    status = 409
    code = "refused"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code


class InvalidInput(Refused):
    status = 422
    code = "invalid"


class NotFound(Refused):
    status = 404
    code = "not_found"


class ServiceUnavailable(Refused):
    """A service that the request needs is unreachable."""

    status = 503
    code = "unavailable"


class RateLimited(Refused):
    status = 429
    code = "busy"

    def __init__(self, message: str, *, retry_after_seconds: int = 30) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds
