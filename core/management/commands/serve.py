from typing import Annotated

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.urls import get_resolver
from typer import Option

from core.commands import ServerCommand
from core.web.server import ServerOptions, WebServer

# Room for the other fields of an upload form.
FORM_OVERHEAD_MB = 3
LOCK_TIMEOUT = "10s"


class Command(ServerCommand):
    help = "Serve the admin and the API."

    def handle(
        self,
        bind: Annotated[str, Option(metavar="HOST:PORT")] = "127.0.0.1:8000",
        workers: Annotated[int, Option(min=1, help="Processes.")] = 2,
        threads: Annotated[int, Option(min=1, help="Threads in each process, each with a database connection.")] = 4,
        keep_alive: Annotated[
            int, Option(min=0, metavar="SECONDS", help="How long an idle connection stays open. 0 closes it at once.")
        ] = ServerOptions.keep_alive_seconds,
        client_timeout: Annotated[
            int, Option(min=1, metavar="SECONDS", help="How long a client may stall within a request or a response.")
        ] = ServerOptions.client_timeout_seconds,
    ) -> None:
        self.check_configuration()
        get_resolver().url_patterns  # noqa: B018  Import the views once, before the workers fork.
        options = ServerOptions(
            bind=bind,
            workers=workers,
            threads=threads,
            max_body_bytes=(settings.REFDESK_UPLOAD_LIMIT_MB + FORM_OVERHEAD_MB) * 1_000_000,
            keep_alive_seconds=keep_alive,
            client_timeout_seconds=client_timeout,
            inline_paths=frozenset({"/healthz"}),
            initialize_thread=_set_lock_timeout,
        )
        application = get_wsgi_application()
        connection.close()  # The workers must not inherit a connection that a check opened.
        WebServer(application, options).run()


def _set_lock_timeout() -> None:
    connection.session_parameters["lock_timeout"] = LOCK_TIMEOUT  # type: ignore[attr-defined]
