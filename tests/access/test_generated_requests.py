"""Schemathesis sends each API route valid and invalid requests, drawn from the API's own schema."""

import os

import pytest
import schemathesis
from django.core import signals
from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error

from tests.access.routes import API_PREFIX, get_api_routes, get_path_parameters
from tests.support.transactions import roll_back_afterwards
from tests.support.users import create_user_token

# For a deeper search: EXAMPLES_PER_ROUTE=300 pytest tests/access --timeout=0
EXAMPLES_PER_ROUTE = int(os.environ.get("EXAMPLES_PER_ROUTE", "20"))


@pytest.fixture
def application():
    """Like Django's test client, keep the test's connection, and its transaction, open across requests."""
    for signal in (signals.request_started, signals.request_finished):
        signal.disconnect(close_old_connections)
    yield get_wsgi_application()
    for signal in (signals.request_started, signals.request_finished):
        signal.connect(close_old_connections)


def send_generated_requests(operation, existing, headers):
    @settings(max_examples=EXAMPLES_PER_ROUTE, phases=[Phase.generate])
    @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode]), st.booleans())
    def send_request(case, on_existing_rows):
        if on_existing_rows:
            case.path_parameters = existing
        with roll_back_afterwards():
            case.call_and_validate(headers=headers, checks=[not_a_server_error])

    send_request()


def test_no_request_is_answered_with_a_server_error(application, sample_rows, administrator, subtests):
    headers = {"Authorization": f"Bearer {create_user_token(administrator)}"}
    schema = schemathesis.openapi.from_wsgi(f"{API_PREFIX}openapi.json", application, headers=headers)

    for route in sorted(get_api_routes()):
        method, path = route.split()
        existing = {
            name: value for name, value in get_path_parameters(path, sample_rows).items() if f"{{{name}}}" in path
        }
        with subtests.test(route):
            send_generated_requests(schema[API_PREFIX + path][method], existing, headers)
