# Tasks bind to whichever Celery app exists when they are first used, so it has to load with Django.
from config.celery import app as celery_app

__all__ = ["celery_app"]
