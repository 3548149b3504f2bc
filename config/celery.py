import os
import sys
from typing import Any

from celery import Celery, signals

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")

search_path = sys.path.copy()
app = Celery("refdesk")
# Celery has put the working directory first, where an unrelated `core` or `handbook` would shadow ours.
sys.path[:] = search_path
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()


@signals.setup_logging.connect
def disable_celery_logging_setup(**_: Any) -> None:
    """Celery does not configure logging when this signal has a receiver."""
