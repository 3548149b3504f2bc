"""The rules that the fetcher applies to every request to a source: authentication, limits and allowed origins."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta, Struct

from ingestion.sweeps.fetching.messages import Call, Key, Response
from sources.rates import parse_rate


class Settings(Struct, forbid_unknown_fields=True, kw_only=True):
    """A TOML table of a source's settings."""


class Limits(Settings):
    key: str = ""
    source: str = ""
    login: str = ""
    requests_per_key: Annotated[int, Meta(ge=1, le=16)] = 1
    attempts: Annotated[int, Meta(ge=1, le=20)] = 4
    retry_seconds: Annotated[float, Meta(gt=0, le=60)] = 1
    timeout_seconds: Annotated[float, Meta(gt=0, le=3600)] = 60
    reply_mb: Annotated[float, Meta(gt=0, le=4096)] = 128
    # A pass that would delist more than this share of the listed SKUs needs an administrator's decision.
    delist_percent: Annotated[float, Meta(ge=0, le=100)] = 10

    def __post_init__(self) -> None:
        for rate in (self.key, self.source, self.login):
            parse_rate(rate)


class Auth(Settings, tag_field="type", tag="none"):
    """An authentication scheme. This base class sends no credentials."""

    def sign(self, call: Call, key: Key, session: str) -> Call:
        return call

    def unsign(self, call: Call) -> Call:
        """Remove the query parameters that `sign` adds, which a supplier's links often repeat."""
        return call

    def build_login_call(self, key: Key) -> Call | None:
        return None

    def read_session(self, response: Response, check: Callable[[Response], None]) -> str:
        raise NotImplementedError("An Auth that implements build_login_call must implement read_session.")

    def get_session_secrets(self, session: str) -> list[str]:
        return [session]


@dataclass(kw_only=True)
class FetchPolicy:
    auth: Auth = field(default_factory=Auth)
    limits: Limits = field(default_factory=Limits)
    # Origins besides the source's own to which a link or redirect may lead. They receive no credentials.
    other_origins: Sequence[str] = ()
    # The encoding of response bodies, which are converted from it to UTF-8. Empty for UTF-8.
    encoding: str = ""

    def check(self, response: Response) -> None:
        """Raise BadReply, KeyRejectedError or ThrottledError if a 2xx response reports an error in its body."""

    @property
    def needs_key(self) -> bool:
        return type(self.auth) is not Auth
