"""Login sessions, kept encrypted in Redis so that every worker uses the same one for a key."""

import hmac
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.conf import settings
from redis import Redis
from redis.exceptions import LockError

from core import encryption
from ingestion.sweeps.fetching.messages import Key

SESSION_TTL_SECONDS = 24 * 3600


class SessionStore:
    def __init__(self, redis: Redis, origin: str) -> None:
        self._redis, self._origin = redis, origin

    def get(self, key: Key) -> str | None:
        token = self._redis.get(self._get_redis_name(key))
        return encryption.decrypt(token.decode()) if isinstance(token, bytes) else None

    def put(self, key: Key, session: str) -> None:
        self._redis.set(self._get_redis_name(key), encryption.encrypt(session), ex=SESSION_TTL_SECONDS)

    def discard(self, key: Key, session: str) -> bool:
        """Delete an expired session. Return False if another request has already replaced it."""
        return self.get(key) == session and bool(self._redis.delete(self._get_redis_name(key)))

    @contextmanager
    def lock_login(self, key: Key, seconds: float) -> Iterator[bool]:
        """Yield True to the one worker that must log in now. Others get False within a second, and retry."""
        lock = self._redis.lock(f"{self._get_redis_name(key)}:login", timeout=seconds, sleep=0.02, blocking_timeout=1)
        try:
            yield bool(lock.acquire()) and self.get(key) is None
        finally:
            with suppress(LockError):
                lock.release()

    def _get_redis_name(self, key: Key) -> str:
        # A new secret or origin must not reuse the old session.
        identity = f"{self._origin} {key.username} {key.secret}".encode()
        return (
            f"sweeps:session:{key.id}:{hmac.new(settings.ENCRYPTION_KEYS[0].encode(), identity, 'sha256').hexdigest()}"
        )
