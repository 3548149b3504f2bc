"""Fetches a page with the next key of the rotation, and classifies each failure. Thread-safe."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from functools import cache, partial
from io import BytesIO
from threading import Event, Lock
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from protego import Protego
from redis import Redis

from ingestion.sweeps.fetching.clock import Clock
from ingestion.sweeps.fetching.failures import (
    BadReply,
    FatalFetchError,
    FetchCancelled,
    FetchError,
    KeyRejectedError,
    ThrottledError,
)
from ingestion.sweeps.fetching.messages import Call, Key, Response
from ingestion.sweeps.fetching.policy import FetchPolicy
from ingestion.sweeps.fetching.rate_limiter import Permit, RateLimiter
from ingestion.sweeps.fetching.redaction import SecretRedactor
from ingestion.sweeps.fetching.redirects import (
    MAX_REDIRECTS,
    TOO_MANY_REDIRECTS,
    follow_redirects,
    get_redirect_url,
    require_allowed_origin,
)
from ingestion.sweeps.fetching.rotator import Rotator
from ingestion.sweeps.fetching.sessions import SessionStore
from ingestion.sweeps.fetching.status_codes import raise_for_status
from ingestion.sweeps.fetching.transport import USER_AGENT, Transport
from sources.models import Source
from sources.origins import get_origin
from sources.rates import Rate, parse_rate
from sources.states import KeyHealth

MAX_THROTTLES = 10
# The first rejected session may have expired. The key is marked rejected when a new session is rejected too.
MAX_SESSION_REJECTIONS = 2


@dataclass
class RequestRecord:
    """One request, for the transport log."""

    key: Key
    request: str
    at: float
    seconds: float = 0
    status: int | None = None
    size: int = 0
    error: str = ""
    health: KeyHealth = KeyHealth.HEALTHY


class _Redirected(Exception):
    def __init__(self, call: Call) -> None:
        self.call = call


class _SessionChanged(Exception):
    """The key's session was created or discarded during this attempt. The request needs a new permit and a retry."""


@cache
def _get_redis(url: str) -> Redis:
    return Redis.from_url(url, socket_connect_timeout=2, socket_timeout=10)


class Fetcher:
    def __init__(
        self,
        source: Source,
        policy: FetchPolicy,
        keys: Sequence[Key],
        *,
        max_wait_seconds: float,
        clock: Clock | None = None,
    ) -> None:
        self.clock = clock or Clock()
        self.redactor = SecretRedactor(keys)
        self.request_records: deque[RequestRecord] = deque()
        # Requests that were in flight when their consumer stopped.
        self.pending_futures: list[Future[Any]] = []
        self._source, self._policy = source, policy
        self._allowed_origins = {source.origin, *policy.other_origins}
        self.auth, self.limits = policy.auth, policy.limits
        redis = _get_redis(settings.REDIS_URL)
        self._rate_limiter = RateLimiter(redis, self.clock, source.pk)
        self._sessions = SessionStore(redis, source.origin)
        source_rate = parse_rate(self.limits.source)
        self.rotator = Rotator(
            keys, self._rate_limiter, self.clock, source_rate=source_rate, max_wait_seconds=max_wait_seconds
        )
        self._transport = Transport(timeout_seconds=self.limits.timeout_seconds, max_body_mb=self.limits.reply_mb)
        self._session_rejection_counts: Counter[int] = Counter()
        self._robots: Protego | None = None
        self._robots_lock = Lock()

    def close(self) -> None:
        wait(self.pending_futures)
        self._transport.close()

    def fetch[T](self, call: Call, read: Callable[[Response], T], *, stop: Event, key_id: int | None = None) -> T:
        """Send `call` and return `read(response)`, retrying with another key if `read` raises BadReply.

        `key_id` restricts the request to one key. Raises BadReply when the attempts are exhausted,
        FatalFetchError when no page can be fetched, and FetchCancelled once `stop` is set.
        """
        try:
            return self._fetch_with_retries(replace(call, url=self._get_absolute_url(call.url)), read, stop, key_id)
        except BadReply as failure:
            message = f"{self.redactor.redact_text(str(call), limit=120)}: {self.redactor.redact_text(str(failure))}"
            raise BadReply(message, is_permanent=failure.is_permanent, status=failure.status) from None

    def _fetch_with_retries[T](self, call: Call, read: Callable[[Response], T], stop: Event, key_id: int | None) -> T:
        failed_key_ids: list[int] = []
        throttle_count = redirect_count = 0

        def read_response(response: Response) -> T:
            response.is_retry = bool(failed_key_ids)
            return read(response)

        while not stop.is_set():
            self._check_url_allowed(call)
            key, permit = self.rotator.acquire_key(stop, key_id=key_id, avoid=failed_key_ids)
            try:
                return self._attempt_request(key, permit, call, read_response)
            except _SessionChanged:
                continue
            except _Redirected as redirect:
                if (redirect_count := redirect_count + 1) > MAX_REDIRECTS:
                    raise BadReply(TOO_MANY_REDIRECTS, is_permanent=True) from None
                call = redirect.call
            except KeyRejectedError as rejection:
                self.rotator.remove_key(key.id, rejection=self.redactor.redact_text(str(rejection)))
            except ThrottledError as throttled:
                self._rate_limiter.pause_key(
                    key.id,
                    max(throttled.seconds or self._get_backoff_seconds(throttle_count), self._get_backoff_seconds(0)),
                )
                if (throttle_count := throttle_count + 1) > MAX_THROTTLES:
                    raise BadReply(
                        f"{throttled} Throttled {throttle_count} times; lower limits.key or limits.source."
                    ) from None
            except BadReply as failure:
                failed_key_ids.append(key.id)
                all_tried = all(other.id in failed_key_ids for other in self.rotator.get_rotation(key_id))
                if all_tried and (failure.is_permanent or len(failed_key_ids) >= self.limits.attempts):
                    raise
                if all_tried:
                    self.clock.sleep(self._get_backoff_seconds(len(failed_key_ids) - 1), stop)
        raise FetchCancelled

    def _attempt_request[T](self, key: Key, permit: Permit, call: Call, read: Callable[[Response], T]) -> T:
        if get_origin(call.url) != self._source.origin:
            return self._send_request(
                key, permit, call, Call(self.auth.unsign(call).url), partial(self._read_response, read)
            )
        session = ""
        if key.id and (login := self.auth.build_login_call(key)):
            session = self._sessions.get(key) or self._log_in(key, permit, login)
            for secret in self.auth.get_session_secrets(session):
                self.redactor.add_secret(secret)
        signed = self.auth.sign(call, key, session) if key.id else call
        return self._send_request(key, permit, call, signed, partial(self._read_response, read, session=session))

    def _log_in(self, key: Key, permit: Permit, login: Call) -> str:
        with self._sessions.lock_login(key, self.limits.timeout_seconds + 5) as is_lock_owner:
            rates = {f"login:{key.id}": parse_rate(self.limits.login)}
            login_permit = self._rate_limiter.acquire_permit(key.id, rates) if is_lock_owner else 0.0
            if not isinstance(login_permit, Permit):
                self._rate_limiter.release_permit(permit)
                if login_permit:
                    self._rate_limiter.pause_key(key.id, login_permit)
                raise _SessionChanged
            signed = replace(login, url=self._get_absolute_url(login.url))
            unsigned = Call(urlsplit(signed.url).path, login.method)
            try:
                self._sessions.put(key, self._send_request(key, permit, unsigned, signed, self._read_login))
            finally:
                self._rate_limiter.commit_permit(login_permit)
        raise _SessionChanged

    def _send_request[T](
        self, key: Key, permit: Permit, unsigned: Call, signed: Call, read: Callable[[Response], T]
    ) -> T:
        """Send `signed`, and record `unsigned` for the transport log."""
        record = RequestRecord(
            key, self.redactor.redact_text(str(self.auth.unsign(unsigned)), limit=300), self.clock.now()
        )
        try:
            try:
                response = self._transport.send(signed)
            finally:
                self._rate_limiter.commit_permit(permit)
                record.seconds = self.clock.now() - record.at
            response.call, response.key, response.received_at = unsigned, key, self.clock.now()
            record.status, record.size = response.status, len(response.body)
            return read(response)
        except _SessionChanged:
            record.error = "The session has expired."
            raise
        except FetchError as failure:
            record.error = self.redactor.redact_text(str(failure))
            if isinstance(failure, KeyRejectedError):
                record.health = KeyHealth.REJECTED
            elif isinstance(failure, BadReply) and not failure.is_permanent:
                record.health = KeyHealth.FAILING
            raise
        finally:
            self.rotator.record_result(key, failed=record.health == KeyHealth.FAILING)
            self.request_records.append(record)

    def _read_response[T](self, read: Callable[[Response], T], response: Response, session: str = "") -> T:
        key, is_rejected = response.key, False
        try:
            if (url := get_redirect_url(response, response.call.url)) is not None:
                raise _Redirected(self._build_redirect_call(response, url))
            raise_for_status(response, signed=get_origin(response.call.url) == self._source.origin)
            self._transcode_body(response)
            self._policy.check(response)
        except KeyRejectedError:
            is_rejected = True
            if not session:
                raise
            # Requests in flight with the same session count once.
            self._session_rejection_counts[key.id] += self._sessions.discard(key, session)
            if self._session_rejection_counts[key.id] >= MAX_SESSION_REJECTIONS:
                raise
            raise _SessionChanged from None
        finally:
            if not is_rejected:
                self._session_rejection_counts[key.id] = 0
        return read(response)

    def _read_login(self, response: Response) -> str:
        # A form login often answers with a redirect. It is never followed, since that could resend the password.
        if not 300 <= response.status < 400:
            raise_for_status(response)
        self._transcode_body(response)
        return self.auth.read_session(response, self._policy.check)

    def _transcode_body(self, response: Response) -> None:
        """Convert the body to UTF-8. The `charset` of the Content-Type header is ignored, since it is often wrong."""
        if encoding := self._policy.encoding:
            try:
                response.body = response.body.decode(encoding).encode()
            except UnicodeError:
                raise BadReply(f"The response is not valid {encoding}. Check the `encoding` setting.") from None

    def _build_redirect_call(self, response: Response, url: str) -> Call:
        login = self.auth.build_login_call(response.key)
        if login and url.partition("?")[0] == self._get_absolute_url(login.url).partition("?")[0]:
            raise KeyRejectedError("The supplier redirects to its login page.")
        return Call(url, headers=response.call.headers) if response.status == 303 else replace(response.call, url=url)

    def _check_url_allowed(self, call: Call) -> None:
        origin = require_allowed_origin(call.url, self._allowed_origins)
        if origin != self._source.origin:
            if self.redactor.contains_secret(self.auth.unsign(call).url):
                raise BadReply(f"The URL for the origin {origin} contains a secret.", is_permanent=True)
        elif self._source.obey_robots and not self._get_robots().can_fetch(call.url, USER_AGENT):
            path = self.redactor.redact_text(urlsplit(call.url).path, limit=120)
            raise FatalFetchError(f"robots.txt forbids {path}.", access_restricted=True)

    def _get_robots(self) -> Protego:
        with self._robots_lock:
            if self._robots is None:
                self._robots = Protego.parse(self._fetch_robots_text())
                if delay := self._robots.crawl_delay(USER_AGENT):
                    rates = filter(None, [self.rotator.source_rate, Rate(1, delay)])
                    self.rotator.source_rate = min(rates, key=lambda rate: rate.requests / rate.seconds)
            return self._robots

    def _fetch_robots_text(self) -> str:
        """By RFC 9309, a missing file allows everything, and one that cannot be read allows nothing."""
        call, body = Call(f"{self._source.origin}/robots.txt"), BytesIO()
        try:
            status = follow_redirects(self._transport, call, body, self._allowed_origins).status
        except BadReply as error:
            raise BadReply(f"robots.txt cannot be read. {error}") from None
        if status != 200 and not 400 <= status < 500:
            raise FatalFetchError(f"robots.txt cannot be read: the supplier answered {status}.")
        return body.getvalue().decode("utf-8-sig", errors="replace") if status == 200 else ""

    def _get_absolute_url(self, url: str) -> str:
        return f"{self._source.base_url.rstrip('/')}{url}" if url.startswith("/") else url

    def _get_backoff_seconds(self, failure_count: int) -> float:
        return min(self.limits.retry_seconds * 2.0**failure_count, 60)
