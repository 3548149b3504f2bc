"""Django's PostgreSQL backend, made safe behind a connection pooler such as PgBouncer.

A pooler in transaction mode runs each transaction on a different server session, and a client cannot ask which mode
is in use. So behind any pooler this backend keeps no session state.
"""

import select
import time
from typing import Any

import psycopg
from django.db import Error
from django.db.backends.postgresql import base

# How long a successful health check is trusted, provided that the server has sent nothing since.
HEALTH_CHECK_INTERVAL_SECONDS = 1


class DatabaseWrapper(base.DatabaseWrapper):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # PostgreSQL parameters. A change applies from the next connection.
        self.session_parameters: dict[str, str] = dict(self.settings_dict["SESSION_PARAMETERS"])
        self.is_behind_pooler = False
        self._next_health_check = 0.0

    def init_connection_state(self) -> None:
        try:
            with self.wrap_database_errors:
                super().init_connection_state()
                self._configure_session()
        except Error:
            self.close()  # Otherwise the next query would use a half-configured connection.
            raise

    def _configure_session(self) -> None:
        # A pooler reports a process id of its own in the handshake.
        (server_pid,) = self.connection.execute("SELECT pg_backend_pid()").fetchone()
        self.is_behind_pooler = server_pid != self.connection.info.backend_pid
        if self.is_behind_pooler:
            self.connection.prepare_threshold = None  # psycopg then ignores `prepare=True`.
        else:
            self._set_parameters("SESSION")

    def set_autocommit(self, autocommit: bool, *args: Any, **kwargs: Any) -> None:
        """`transaction.atomic` begins each transaction by turning autocommit off."""
        super().set_autocommit(autocommit, *args, **kwargs)
        if self.is_behind_pooler and not autocommit:
            try:
                with self.wrap_database_errors:
                    self._set_parameters("LOCAL")
            except Error:
                self.close()  # `atomic` does not restore autocommit after a failure to begin.
                raise

    def _set_parameters(self, scope: str) -> None:
        # Unlike set_config(), SET takes no snapshot, so the transaction can still choose its isolation level.
        statements = (f"SET {scope} {name} = '{value}'" for name, value in self.session_parameters.items())
        self.connection.execute("; ".join(statements))

    def create_cursor(self, name: str | None = None) -> Any:
        if name and self.is_behind_pooler and self.connection.autocommit:
            # Django would declare this cursor WITH HOLD, which is session state.
            return _DedicatedCursor(psycopg.connect(**self.get_connection_params()), name=name, scrollable=False)
        return super().create_cursor(name)

    def is_usable(self) -> bool:
        """Django calls this for each request. A busy connection skips most of the round trips."""
        if not self.errors_occurred and time.monotonic() < self._next_health_check and self._is_socket_idle():
            return True
        self._next_health_check = time.monotonic() + HEALTH_CHECK_INTERVAL_SECONDS
        return super().is_usable()

    def _is_socket_idle(self) -> bool:
        """A server that terminates a session sends an error or closes the socket, and either makes it readable."""
        if self.connection is None or self.connection.closed:
            return False
        poller = select.poll()
        poller.register(self.connection.fileno(), select.POLLIN)
        return not poller.poll(0)


class _DedicatedCursor(base.ServerSideCursor, psycopg.ServerCursor[Any]):
    """A server-side cursor in a transaction on a connection of its own, which is closed with it."""

    def close(self) -> None:
        try:
            super().close()
            self.connection.rollback()  # A pooler discards a session that is left inside a transaction.
        finally:
            self.connection.close()
