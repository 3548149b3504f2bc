"""Fetch errors. The fetcher redacts secrets from each message before the error leaves it."""


class FetchError(Exception):
    pass


class BadReply(FetchError):
    """One page failed. It is retried with the other keys, and after a delay too unless `is_permanent` is set."""

    def __init__(self, message: str, *, is_permanent: bool = False, status: int = 0) -> None:
        super().__init__(message)
        self.is_permanent = is_permanent
        self.status = status


class KeyRejectedError(FetchError):
    """The supplier rejects the key or its session."""


class ThrottledError(FetchError):
    def __init__(self, message: str, *, seconds: float | None = None) -> None:
        super().__init__(message)
        self.seconds = seconds


class FatalFetchError(FetchError):
    """No further page can be fetched."""

    def __init__(self, message: str, *, access_restricted: bool = False) -> None:
        super().__init__(message)
        self.access_restricted = access_restricted


class NoUsableKeyError(FatalFetchError):
    """Every key that could fetch the page was rejected or deactivated."""


class RateLimitExceededError(FatalFetchError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"The rate limits allow no key a request for another {seconds:,.0f} s.")
        self.seconds = seconds


class FetchCancelled(Exception):
    """The consumer of the page has stopped."""
