"""The authentication schemes of the HTTP connector."""

import base64
from collections.abc import Callable
from typing import Annotated, Literal

from msgspec import Meta

from ingestion.sweeps.fetching.failures import BadReply, KeyRejectedError
from ingestion.sweeps.fetching.messages import Call, Key, Response
from ingestion.sweeps.fetching.policy import Auth

HeaderName = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_-]+\Z")]


def validate_path(path: str) -> None:
    if not path.startswith("/"):
        raise ValueError(f"`path` is appended to the base URL, so it must start with /; got {path!r}")


class BasicAuth(Auth, tag="basic"):
    def sign(self, call: Call, key: Key, session: str) -> Call:
        login = base64.b64encode(f"{key.username}:{key.secret}".encode()).decode()
        return call.with_header("Authorization", f"Basic {login}")


class HeaderAuth(Auth, tag="header"):
    name: HeaderName
    prefix: str = ""

    def sign(self, call: Call, key: Key, session: str) -> Call:
        return call.with_header(self.name, f"{self.prefix} {key.secret}".strip())


class QueryAuth(Auth, tag="query"):
    name: str

    def sign(self, call: Call, key: Key, session: str) -> Call:
        return call.with_query({self.name: key.secret})

    def unsign(self, call: Call) -> Call:
        return call.with_query({self.name: None})


class LoginAuth(Auth, tag="login", kw_only=True):
    """Posts the username and password. The session is the value at the path `token`, or the cookies if it is empty."""

    path: str
    send_as: Literal["json", "form", "query"] = "json"
    username_field: str = "username"
    password_field: str = "password"
    token: str = ""
    # The token is sent in this query parameter if there is one, or else in the header.
    query: str = ""
    header: HeaderName = "Authorization"
    prefix: str = "Bearer"

    def __post_init__(self) -> None:
        validate_path(self.path)

    def build_login_call(self, key: Key) -> Call:
        login = {self.username_field: key.username, self.password_field: key.secret}
        match self.send_as:
            case "json":
                return Call(self.path, "POST", json=login)
            case "form":
                return Call(self.path, "POST", form=login)
            case "query":
                return Call(self.path, "POST").with_query(login)

    def read_session(self, response: Response, check: Callable[[Response], None]) -> str:
        if not self.token:
            if not response.cookies:
                raise KeyRejectedError("The login set no cookie.")
            return "; ".join(response.cookies)
        check(response)
        token = response.document.get_value(self.token)
        if not token or not isinstance(token, str | int):
            raise BadReply(f"The login response has no token at `{self.token}`.")
        return str(token)

    def sign(self, call: Call, key: Key, session: str) -> Call:
        if not self.token:
            return call.with_header("Cookie", session)
        if self.query:
            return call.with_query({self.query: session})
        return call.with_header(self.header, f"{self.prefix} {session}".strip())

    def unsign(self, call: Call) -> Call:
        return call.with_query({self.query: None}) if self.query else call

    def get_session_secrets(self, session: str) -> list[str]:
        if self.token:
            return [session]
        # Short cookies are preferences, such as `lang=en`.
        values = (cookie.partition("=")[2] for cookie in session.split("; "))
        return [value for value in values if len(value) >= 16]
