"""Migrates a round's database, adds its users, entity type and supplier, and prints the users' tokens as JSON.

It runs as a child, so that the drill's own process never loads the product.
"""

import os
import sys

import django
import orjson


def seed_database(supplier_url: str, supplier_secret: str, *usernames: str) -> dict[str, str]:
    from django.contrib.auth.models import Group, User
    from django.core.management import call_command

    from core.accounts.tokens import create_token
    from ingestion.entities.models import Attribute, EntityType
    from ingestion.entities.services.definitions import define_type
    from ingestion.sweeps.connector_config import configure_source
    from sandbox.suppliers import Acme
    from sandbox.suppliers.registration import add_credential
    from sandbox.suppliers.server import Account
    from sources.models import Source

    call_command("migrate", verbosity=0, skip_checks=True)
    users = [User.objects.create_user(name, is_staff=True) for name in usernames]
    Group.objects.get(name="Administrator").user_set.add(*users)
    attributes = [Attribute(name="title", kind="text", required=True), Attribute(name="weight", kind="number")]
    define_type(definition=EntityType(name="product"), attributes=attributes, acting_user=users[0])
    source = Source(name=Acme.name, platform=Acme.platform, base_url=supplier_url)
    configure_source(source=source, text=Acme.settings, acting_user=users[0])
    add_credential(source, Account("buyer", supplier_secret), users[0])
    return {user.username: create_token(user=user, acting_user=user) for user in users}


if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "config.settings"
    django.setup()
    print(orjson.dumps(seed_database(*sys.argv[1:])).decode())
