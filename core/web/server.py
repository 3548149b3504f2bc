"""The web server: gunicorn, arranged so that slow clients cannot occupy the threads that run the application.

Each connection gets an I/O thread, which reads the whole request and sends the response. Only complete requests
reach the few application threads, which hold the database connections. This module does not import Django.
"""

import contextlib
import logging
import select
import socket
import struct
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from http import HTTPStatus
from tempfile import SpooledTemporaryFile
from typing import IO, Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import orjson
from gunicorn import util
from gunicorn.app.base import BaseApplication
from gunicorn.workers.gthread import ThreadWorker

from core.web.response_spool import ResponseSpool

# Per process. I/O threads start on demand, and an idle keep-alive connection needs none.
MAX_CONNECTIONS = 1000
MAX_IO_THREADS = 500
# The rest of a body goes to a temporary file.
BODY_MEMORY_BYTES = 256 * 1024
NEXT_REQUEST_WAIT_MILLISECONDS = 50
READ_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    bind: str
    workers: int
    threads: int
    max_body_bytes: int
    keep_alive_seconds: int = 75
    client_timeout_seconds: int = 30
    # Served on the I/O thread, so they answer while every application thread is busy. They must not block.
    inline_paths: frozenset[str] = frozenset()
    initialize_thread: Callable[[], None] | None = None


class WebServer(BaseApplication):
    """`WebServer(application, options).run()` forks the worker processes and serves until SIGTERM."""

    def __init__(self, application: WSGIApplication, options: ServerOptions) -> None:
        self.application, self.options = application, options
        super().__init__()

    def load_config(self) -> None:
        values = {
            "bind": self.options.bind,
            "workers": self.options.workers,
            "keepalive": self.options.keep_alive_seconds,
            "worker_class": IoWorker,
            "worker_connections": MAX_CONNECTIONS,
            "threads": MAX_IO_THREADS,
            "graceful_timeout": 10,
            "loglevel": "warning",
            "control_socket_disable": True,
        }
        for name, value in values.items():
            self.cfg.set(name, value)
        logging.getLogger("gunicorn.error").addFilter(_is_not_client_timeout)

    def load(self) -> WSGIApplication:
        return RequestDispatcher(self.application, self.options)


class IoWorker(ThreadWorker):
    def handle(self, conn: Any) -> Any:
        if not conn.initialized:
            # gunicorn resets Python's socket timeout, so the kernel's is set. It expires as BlockingIOError.
            timeout = struct.pack("ll", self.app.options.client_timeout_seconds, 0)
            conn.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeout)
            conn.sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, timeout)
        # A busy client's next request is served here, which saves two handoffs to and from the main thread.
        while (keep_alive := super().handle(conn)) is True and self.alive and _wait_until_readable(conn.sock):
            pass
        if not keep_alive:
            # gunicorn would wait for the client to close on its main thread, and accept nothing meanwhile.
            with contextlib.suppress(OSError):
                util.close_graceful(conn.sock.dup())
                conn.sock.shutdown(socket.SHUT_RD)
        return keep_alive


def _wait_until_readable(client: socket.socket) -> bool:
    poller = select.poll()
    poller.register(client, select.POLLIN)
    return bool(poller.poll(NEXT_REQUEST_WAIT_MILLISECONDS))


def _is_not_client_timeout(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], BlockingIOError))


class _BodyError(Exception):
    def __init__(self, status: HTTPStatus, code: str, detail: str) -> None:
        self.status, self.code, self.detail = status, code, detail


class RequestDispatcher:
    """A WSGI application that buffers each request's body, then runs `application` on a bounded thread pool."""

    def __init__(self, application: WSGIApplication, options: ServerOptions) -> None:
        self._application, self._options = application, options
        self._pool = ThreadPoolExecutor(options.threads, "application", options.initialize_thread)
        # Writes can wait for locks, so one thread is reserved for reads.
        self._write_slots = threading.Semaphore(max(1, options.threads - 1))

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if environ["PATH_INFO"] in self._options.inline_paths:
            return self._application(environ, start_response)
        if not (environ.get("CONTENT_LENGTH") or environ.get("HTTP_TRANSFER_ENCODING")):
            return self._dispatch_request(environ, start_response)
        with SpooledTemporaryFile(BODY_MEMORY_BYTES) as body:
            try:
                self._buffer_body(environ, body)
            except _BodyError as error:
                content = orjson.dumps({"detail": error.detail, "code": error.code})
                headers = [("Content-Type", "application/json"), ("Content-Length", str(len(content)))]
                start_response(f"{error.status} {error.status.phrase}", headers)
                return [content]
            return self._dispatch_request(environ, start_response)

    def _buffer_body(self, environ: WSGIEnvironment, body: IO[bytes]) -> None:
        declared_size = int(environ.get("CONTENT_LENGTH") or 0)
        self._check_size(declared_size)
        while chunk := self._read_chunk(environ):
            self._check_size(body.tell() + len(chunk))
            try:
                body.write(chunk)
                body.flush()
            except OSError as error:
                detail = f"The server could not buffer the request's body: {error.strerror}."
                raise _BodyError(HTTPStatus.SERVICE_UNAVAILABLE, "unavailable", detail) from error
        if body.tell() < declared_size:
            detail = f"The request's body ended after {body.tell()} bytes, and Content-Length is {declared_size}."
            raise _BodyError(HTTPStatus.BAD_REQUEST, "invalid", detail)
        # Django reads nothing of a chunked body unless it is given the length.
        environ["CONTENT_LENGTH"], environ["wsgi.input"] = str(body.tell()), body
        body.seek(0)

    def _read_chunk(self, environ: WSGIEnvironment) -> bytes:
        try:
            return bytes(environ["wsgi.input"].read(BODY_MEMORY_BYTES))
        except BlockingIOError:
            detail = f"No part of the request's body arrived for {self._options.client_timeout_seconds} seconds."
            raise _BodyError(HTTPStatus.REQUEST_TIMEOUT, "request_timeout", detail) from None

    def _check_size(self, size: int) -> None:
        if size > self._options.max_body_bytes:
            detail = f"The request's body is over {self._options.max_body_bytes / 1e6:,.0f} MB."
            raise _BodyError(HTTPStatus.CONTENT_TOO_LARGE, "too_large", f"{detail} See REFDESK_UPLOAD_LIMIT_MB.")

    def _dispatch_request(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        with contextlib.nullcontext() if environ["REQUEST_METHOD"] in READ_METHODS else self._write_slots:
            content: Future[Iterable[bytes]] = Future()
            self._pool.submit(self._run_application, environ, start_response, content)
            return content.result()

    def _run_application(
        self, environ: WSGIEnvironment, start_response: StartResponse, content: Future[Iterable[bytes]]
    ) -> None:
        """Give `content` what the I/O thread has to send."""
        try:
            response: Any = self._application(environ, start_response)
            if isinstance(response, environ["wsgi.file_wrapper"]):
                content.set_result(response)
            elif response.streaming:
                # The iterator may read from this thread's database connection.
                with contextlib.closing(response):
                    content.set_result(spool := ResponseSpool())
                    spool.write_chunks(response)
            else:
                with contextlib.closing(response):
                    chunks = list(response)
                content.set_result(chunks)
        except BaseException as error:
            if content.done():
                logging.getLogger(__name__).exception("response-close-failed")
            else:
                content.set_exception(error)
