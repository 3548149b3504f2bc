"""A source's connector: configuring it, and building it."""

import tomllib
from typing import cast

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.utils.module_loading import import_string

from core import audit
from core.errors import InvalidInput, Refused
from ingestion.entities.models import EntityType
from ingestion.sweeps.connectors.base import Connector
from ingestion.sweeps.models import Connection
from sources import services
from sources.models import Source

MAX_SETTINGS_LENGTH = 50_000


def build_connector(platform: str, text: str) -> Connector | None:
    """Return None if `platform` has no connector. Raises InvalidInput if the TOML in `text` is invalid."""
    if len(text) > MAX_SETTINGS_LENGTH:
        raise InvalidInput(f"The settings are over {MAX_SETTINGS_LENGTH:,} characters long.")
    try:
        parsed = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidInput(f"The settings are not valid TOML: {error}.") from None
    if platform not in settings.INGESTION_CONNECTORS:
        return None
    try:
        return cast(type[Connector], import_string(settings.INGESTION_CONNECTORS[platform])).configure(platform, parsed)
    except ValueError as error:
        raise InvalidInput(f"{error}.") from None


def get_connection(source: Source) -> Connection:
    return Connection.objects.filter(source=source).first() or Connection(source=source)


def get_connector(source: Source) -> Connector:
    """Build the connector of `source`. Raises Refused if the source is disabled or its platform unsupported."""
    if source.disabled_at:
        raise Refused(f"{source} is disabled. Enable it in the admin first.", code="source_disabled")
    connector = build_connector(source.platform, get_connection(source).settings)
    if connector is None:
        known = ", ".join(sorted(settings.INGESTION_CONNECTORS))
        raise Refused(f"The platform {source.platform} has no connector. There are: {known}.", code="unsupported")
    return connector


@transaction.atomic
def configure_source(*, source: Source, text: str, entity_type: EntityType | None = None, acting_user: User) -> None:
    """Add or change a source, together with its connector's settings."""
    build_connector(source.platform, text)
    services.save_source(source=source, acting_user=acting_user)
    connection = get_connection(source)
    if (connection.settings, connection.entity_type) == (text, entity_type):
        return
    if connection.settings != text:
        # A stored position is invalid under another path or page size.
        source.cursors.filter(finished_at=None).update(position={})
    old_values = {"settings": connection.settings, "entity_type": str(connection.entity_type or "")}
    changes = audit.diff_values(old_values, {"settings": text, "entity_type": str(entity_type or "")})
    Connection.objects.update_or_create(source=source, defaults={"settings": text, "entity_type": entity_type})
    audit.record_event(
        "source.connector_changed",
        actor=acting_user,
        target=source,
        entity_type=str(entity_type or ""),
        changes=changes,
    )
