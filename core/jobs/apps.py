from importlib import import_module

from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules


class JobsConfig(AppConfig):
    name = "core.jobs"

    def ready(self) -> None:
        autodiscover_modules("kinds")
        # Only workers discover tasks, and Celery's eager mode skips a task that is not registered.
        import_module("core.jobs.tasks")
