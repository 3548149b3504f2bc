from importlib import import_module

from django.apps import AppConfig
from django.core import checks

from core.encryption import check_encryption_keys


class SourcesConfig(AppConfig):
    name = "sources"

    def ready(self) -> None:
        checks.register(check_encryption_keys, "configuration", deploy=True)
        import_module("sources.signals")
