"""The requests, responses and keys that a connector and the fetcher exchange."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self
from urllib.parse import quote, unquote_plus, urlencode, urlsplit

from ingestion.sweeps.fetching.json_document import JsonDocument
from ingestion.sweeps.fetching.link_header import parse_link_header
from sources.rates import Rate


@dataclass(frozen=True)
class Key:
    """A credential, decrypted. A source that needs none has a pool of one key with the id 0."""

    id: int = 0
    ref: str = "no key"
    customer: str = ""
    username: str = ""
    secret: str = field(default="", repr=False)
    rate: Rate | None = None
    # A recently rejected key, which the rotation uses only when no other key is left.
    is_fallback: bool = False


@dataclass(frozen=True, repr=False)
class Call:
    """An HTTP request without credentials. The connector's `Auth` adds those of the key that sends it."""

    url: str
    method: str = "GET"
    headers: Mapping[str, str] = field(default_factory=dict)
    json: Any = None
    form: Mapping[str, str] | None = None

    def with_query(self, parameters: Mapping[str, Any]) -> Self:
        """Set `parameters`, and remove those whose value is None. Other parameters keep their encoding."""
        url = urlsplit(self.url)
        kept = [pair for pair in url.query.split("&") if pair and unquote_plus(pair.split("=")[0]) not in parameters]
        values = {name: str(value).lower() if isinstance(value, bool) else value for name, value in parameters.items()}
        added = urlencode({n: v for n, v in values.items() if v is not None}, doseq=True, safe=",", quote_via=quote)
        return replace(self, url=url._replace(query="&".join(filter(None, [*kept, added]))).geturl())

    def with_header(self, name: str, value: str) -> Self:
        return replace(self, headers={**self.headers, name: value})

    def __str__(self) -> str:
        url = urlsplit(self.url)
        return f"{self.method} {url.path}{'?' if url.query else ''}{url.query}"


@dataclass(repr=False)
class Response:
    status: int
    headers: Mapping[str, str]
    body: bytes
    cookies: Sequence[str]
    # Set by the fetcher: the request without credentials, the key that sent it, and the Unix time of arrival.
    call: Call = field(init=False)
    key: Key = field(init=False)
    received_at: float = field(init=False)
    # An earlier attempt at this request failed, and the supplier may have processed it.
    is_retry: bool = False

    @cached_property
    def document(self) -> JsonDocument:
        return JsonDocument(self.body, self.headers.get("content-type", ""))

    @cached_property
    def links(self) -> dict[str, str]:
        return parse_link_header(self.headers.get("link", ""))
