"""PostgreSQL disconnects at each of a request's round trips in turn, a lock times out, or Redis is down."""

import itertools
import os
import socket
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import psycopg
import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.urls import reverse

from core.jobs.models import Job
from sandbox.services.base import find_free_port
from tests.access.expectations import ADMIN_MODELS, API_ROUTES
from tests.access.routes import build_api_request
from tests.support.users import create_logged_in_client


@contextmanager
def drop_connection(*, at_round_trip, stays_down):
    round_trips, wait, disconnect = itertools.count(), psycopg.Connection.wait, SimpleNamespace(happened=False)

    def wait_or_drop(self, *args, **kwargs):
        if next(round_trips) == at_round_trip:
            disconnect.happened = True
            with socket.socket(fileno=os.dup(self.fileno())) as connection_socket:
                connection_socket.shutdown(socket.SHUT_RDWR)
            if stays_down:
                patch.setitem(connection.settings_dict, "PORT", find_free_port())
        return wait(self, *args, **kwargs)

    connection.ensure_connection()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(psycopg.Connection, "wait", wait_or_drop)
        yield disconnect
    if disconnect.happened:
        connection.close()


def iter_responses_during_outage(request, *, stays_down=True):
    for round_trip in itertools.count():
        with drop_connection(at_round_trip=round_trip, stays_down=stays_down) as disconnect:
            response = request()
        if not disconnect.happened:
            return
        yield response


@pytest.mark.parametrize("stays_down", [False, True])
def test_every_route_answers_or_says_503(committed_sample_rows, administrator_api, kafka, stays_down):
    administrator_api.raise_request_exception = False
    for route, (_, body) in API_ROUTES.items():
        request = build_api_request(administrator_api, route, body, committed_sample_rows)

        # A disconnect after the response is known, such as during a rollback, need not change it.
        failures = [
            response
            for response in iter_responses_during_outage(request, stays_down=stays_down)
            if response.status_code >= 500
        ]

        assert {response.status_code for response in failures} == {503}, route
        assert {(response.json()["code"], response["Retry-After"]) for response in failures} == {
            ("unavailable", "5")
        }, route


def test_pages_and_commands_name_postgresql(committed_sample_rows, viewer_client, caplog):
    viewer_client.raise_request_exception = False

    def run_status_command():
        try:
            return call_command("resync", "status")
        except CommandError as error:
            return str(error)

    pages = list(iter_responses_during_outage(partial(viewer_client.get, "/admin/")))
    errors = list(iter_responses_during_outage(run_status_command))

    assert {(page.status_code, "PostgreSQL did not answer" in page.text) for page in pages} == {(503, True)}
    assert {record.msg["code"] for record in caplog.records if record.name == "core.web.middleware"} == {503}
    assert {error.partition(":")[0] for error in errors} == {"PostgreSQL failed"}


def test_every_list_the_home_page_and_the_metrics_answer_while_redis_is_down(
    committed_sample_rows, administrator_api, redis_server
):
    client = create_logged_in_client(committed_sample_rows.decider)
    lists = [reverse(f"admin:{label.replace('.', '_')}_changelist") for label in ADMIN_MODELS]
    redis_server.stop()

    assert [url for url in ["/admin/", *lists] if client.get(url, follow=True).status_code != 200] == []
    assert administrator_api.get("/metrics").status_code == 200


def test_a_lock_timeout_is_not_reported_as_an_outage(transactional_db, viewer_client, postgres):
    viewer_client.raise_request_exception = False

    with psycopg.connect(postgres.address) as other_session:
        other_session.execute("LOCK core_apitoken")
        connection.cursor().execute("SET lock_timeout = '1ms'")
        page = viewer_client.post("/admin/core/apitoken/create/", {"_confirmed": 1, "name": "CI"})
        with pytest.raises(CommandError, match=r"^Another operation holds a lock"):
            call_command("token", "viewer")
    connection.close()

    assert page.status_code == 503
    assert page["Retry-After"] == "5"
    assert "Another operation holds a lock" in page.text


def test_a_programming_error_is_not_reported_as_an_outage(committed_sample_rows, viewer_api, monkeypatch):
    viewer_api.raise_request_exception = False
    monkeypatch.setattr(Job, "submitted_by", property(lambda _: connection.cursor().execute("SELECT nonsense")))

    response = viewer_api.get(f"jobs/{committed_sample_rows.job}")

    assert response.status_code == 500
    assert response.json()["code"] == "server_error"
