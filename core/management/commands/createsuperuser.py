from typing import Any

from django.contrib.auth.management.commands import createsuperuser
from django.contrib.auth.models import User

from core import audit
from core.accounts.roles import get_system_user


class Command(createsuperuser.Command):
    def handle(self, *args: Any, **options: Any) -> None:
        existing_ids = list(User.objects.values_list("pk", flat=True))
        super().handle(*args, **options)
        for user in User.objects.filter(is_superuser=True).exclude(pk__in=existing_ids):
            changes = audit.diff_values({}, {"username": user.username, "is_superuser": True})
            audit.record_event("user.added", actor=get_system_user(), target=user, changes=changes)
