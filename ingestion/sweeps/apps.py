from django.apps import AppConfig
from django.conf import settings

from sources import platforms


class SweepsConfig(AppConfig):
    name = "ingestion.sweeps"

    def ready(self) -> None:
        platforms.register_platforms(settings.INGESTION_CONNECTORS)
