import getpass
from typing import Any

from django.contrib.auth.management.commands import changepassword
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.core.management import CommandError

from core.accounts.roles import get_system_user
from core.accounts.services import track_password_change


class Command(changepassword.Command):
    def handle(self, *args: Any, **options: Any) -> str | None:
        username = options["username"] or getpass.getuser()
        try:
            with track_password_change(user=User.objects.get(username=username), acting_user=get_system_user()):
                return super().handle(*args, **options)
        except User.DoesNotExist:
            raise CommandError(f"There is no user named {username!r}.") from None
        except PermissionDenied as error:
            raise CommandError(str(error)) from error
