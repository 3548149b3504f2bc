from django.apps import AppConfig
from django.conf import settings
from django.core import checks

from core.observability.checks import check_destinations, is_otel_installed


class ObservabilityConfig(AppConfig):
    name = "core.observability"

    def ready(self) -> None:
        checks.register(check_destinations, "configuration", deploy=True)
        if settings.OTLP_ENDPOINT and is_otel_installed():
            from core.observability.tracing import export_traces  # Needs the `otel` extra.

            export_traces(settings.OTLP_ENDPOINT)
