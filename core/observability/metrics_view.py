"""`/metrics`. Refdesk's own metrics are read from PostgreSQL, so every host reports the totals of the whole cluster."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator

from django.conf import settings
from django.db import OperationalError
from django.http import HttpRequest, HttpResponse
from django.utils.module_loading import import_string
from ninja.errors import AuthenticationError, AuthorizationError
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest, values
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from core.web.api.auth import TokenAuth
from core.web.api.errors import handle_api_error

MULTIPROCESS_DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"


def share_request_metrics() -> None:
    """Keep this host's request counters in files, so that whichever process is scraped can aggregate them.

    `refdesk serve` loads the application before it forks, so its workers inherit the directory.
    """
    if MULTIPROCESS_DIRECTORY_VARIABLE in os.environ:
        return
    directory = os.environ[MULTIPROCESS_DIRECTORY_VARIABLE] = tempfile.mkdtemp(prefix="refdesk-metrics-")
    values.ValueClass = values.get_value_class()
    parent_pid = os.getpid()

    @atexit.register
    def remove_directory() -> None:
        if os.getpid() == parent_pid:
            shutil.rmtree(directory, ignore_errors=True)


class CombinedCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        for path in settings.METRIC_COLLECTORS:
            yield from import_string(path)()
        yield from MultiProcessCollector(None).collect()


def serve_metrics(request: HttpRequest) -> HttpResponse:
    try:
        if TokenAuth()(request) is None:
            raise AuthenticationError
        return HttpResponse(generate_latest(CombinedCollector()), content_type=CONTENT_TYPE_PLAIN_0_0_4)
    except (AuthenticationError, AuthorizationError, OperationalError) as error:
        return handle_api_error(request, error)
