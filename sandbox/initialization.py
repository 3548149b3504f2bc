"""Migrates, and creates the first user. `up` runs it as a child, whose settings know the services' addresses."""

from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import Group, User
from django.core.management import call_command
from django.db import transaction

from core import audit
from core.accounts.roles import SYSTEM_USERNAME, get_system_user
from sandbox.services.base import get_persistent_password

ADMIN_USERNAME = "admin"


def initialize_database() -> None:
    call_command("migrate", verbosity=0, skip_checks=True)
    if not User.objects.exclude(username=SYSTEM_USERNAME).exists():
        _create_admin()
        print(format_login_hint())


def format_login_hint() -> str:
    admin = User.objects.filter(username=ADMIN_USERNAME).first()
    if admin and admin.check_password(password := _get_initial_password()):
        return f"Login: {ADMIN_USERNAME}  Password: {password}"
    return f"Login: {ADMIN_USERNAME}, with the password that you set (`refdesk changepassword admin` sets another)."


def _get_initial_password() -> str:
    return get_persistent_password(Path(settings.REFDESK_HOME) / "first-password")


@transaction.atomic
def _create_admin() -> None:
    admin = User.objects.create_superuser(ADMIN_USERNAME, password=_get_initial_password())
    admin.groups.add(Group.objects.get(name="Administrator"))
    audit.record_event("user.added", actor=get_system_user(), target=admin)
