"""Registering a simulator as a source, through the same use cases as the admin."""

from django.contrib.auth.models import User

from ingestion.entities.models import EntityType
from ingestion.sweeps.connector_config import configure_source
from sandbox.suppliers.server import Account, Simulator
from sources.credentials import save_credential
from sources.models import Credential, Source


def register_source(
    simulator: Simulator,
    user: User,
    *,
    name: str = "",
    settings: str | None = None,
    entity_type: EntityType | None = None,
    keys: int | None = None,
) -> Source:
    """Add the source, or point it at this simulator, with a system key for each of its first accounts."""
    name = name or simulator.name
    source = Source.objects.filter(name=name).first() or Source(name=name)
    source.platform, source.base_url = simulator.platform, simulator.url
    text = simulator.settings if settings is None else settings
    configure_source(source=source, text=text, entity_type=entity_type, acting_user=user)
    for account in simulator.accounts[:keys]:
        add_credential(source, account, user)
    return source


def add_credential(source: Source, account: Account, user: User, *, customer: str = "") -> Credential:
    ref = f"{source}-{account.username}"
    key = Credential.objects.filter(ref=ref).first() or Credential(source=source, ref=ref, customer=customer)
    key.username = account.username
    save_credential(credential=key, secret=account.secret, acting_user=user)
    return key
