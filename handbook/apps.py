from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.db.models.signals import post_migrate

from core.encryption import secrets_rotating
from handbook.definitions.mapping import check_mapping_file


class HandbookConfig(AppConfig):
    name = "handbook"

    def ready(self) -> None:
        from handbook.replica.sql_views import sync_views_after_migration  # It imports models.

        checks.register(check_mapping_file, "configuration")
        post_migrate.connect(sync_views_after_migration, sender=self)
        secrets_rotating.connect(_reencrypt_secrets)


def _reencrypt_secrets(**_: Any) -> int:
    from handbook.services.pulls import reencrypt_secrets  # Slow to import, and every command loads this module.

    return reencrypt_secrets()
