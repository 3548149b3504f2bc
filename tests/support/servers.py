"""A mail server and an HTTP endpoint on loopback, which record what they receive."""

import email
import email.policy
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from sandbox.services.base import LOOPBACK, find_free_port


class Mailbox:
    def __init__(self):
        self.port = find_free_port()
        self.messages = []

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@contextmanager
def run_mail_server():
    mailbox = Mailbox()
    server = Controller(mailbox, hostname=LOOPBACK, port=mailbox.port)
    server.start()
    try:
        yield mailbox
    finally:
        server.stop()


class HttpEndpoint(ThreadingHTTPServer):
    def __init__(self):
        super().__init__((LOOPBACK, 0), _RecordingHandler)
        self.url = f"http://{LOOPBACK}:{self.server_port}"
        self.accepted = []  # The path and body of each request that got status 200.
        self.get_status = lambda body: 200


class _RecordingHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status = self.server.get_status(body)
        if status == 200:
            self.server.accepted.append((self.path, body))
        self.send_response(status)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextmanager
def run_http_endpoint():
    with HttpEndpoint() as endpoint:
        threading.Thread(target=endpoint.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield endpoint
        finally:
            endpoint.shutdown()
