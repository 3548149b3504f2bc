from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.core.checks import Error


def is_otel_installed() -> bool:
    return find_spec("opentelemetry.exporter") is not None


def check_destinations(**_: Any) -> list[Error]:
    """Report an unusable alert or trace destination at startup, instead of when the first alert is sent."""
    problems = []
    if settings.ALERT_EMAILS and not settings.EMAIL_URL:
        problems.append("REFDESK_ALERT_EMAILS needs REFDESK_EMAIL_URL, such as smtp+tls://USER:PASSWORD@HOST:587.")
    if settings.ALERT_WEBHOOK_URL and urlsplit(settings.ALERT_WEBHOOK_URL).scheme not in ("http", "https"):
        problems.append("REFDESK_ALERT_WEBHOOK_URL must begin with https:// or http://.")
    if settings.OTLP_ENDPOINT and not is_otel_installed():
        problems.append("OTEL_EXPORTER_OTLP_ENDPOINT needs Refdesk's `otel` extra: pip install '.[otel]'.")
    return [Error(problem, id="observability.E001") for problem in problems]
