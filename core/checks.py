from typing import Any

from django.conf import settings
from django.core.checks import Error
from django.core.exceptions import ImproperlyConfigured
from django.core.files.storage import InvalidStorageError, storages


def check_configuration(**_: Any) -> list[Error]:
    """Report missing required settings. Any error tagged `configuration` stops a server or worker from starting."""
    required = {
        "REFDESK_SECRET_KEY": _get_secret_key(),
        "DATABASE_URL": settings.DATABASE_URL,
        "REDIS_URL": settings.REDIS_URL,
        "KAFKA_BOOTSTRAP_SERVERS": settings.KAFKA["bootstrap.servers"],
    }
    hint = "Set it in the environment, or run `refdesk up`, which provides it."
    return [Error(f"{name} is not set.", hint=hint, id="core.E001") for name, value in required.items() if not value]


def check_storage(**_: Any) -> list[Error]:
    """Report a back end that cannot be loaded. `/readyz` checks that the store is reachable."""
    try:
        storage = storages["default"]
    except (InvalidStorageError, ImproperlyConfigured, KeyError, TypeError) as error:
        hint = "S3 needs Refdesk's `s3` extra: pip install '.[s3]'."
        return [Error(f"REFDESK_STORAGE cannot be loaded: {error}", hint=hint, id="core.E002")]
    if not getattr(storage, "bucket_name", True):
        return [Error("REFDESK_STORAGE needs `bucket_name` in its OPTIONS.", id="core.E002")]
    return []


def _get_secret_key() -> str:
    try:
        return str(settings.SECRET_KEY)
    except ImproperlyConfigured:  # Django raises this for an empty key.
        return ""
