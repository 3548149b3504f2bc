"""What all `refdesk` commands share: one-line errors, `--user` and `--json`."""

from collections.abc import Mapping
from typing import Annotated, Any

import orjson
from confluent_kafka import KafkaException
from django.conf import settings
from django.core.exceptions import PermissionDenied
from django.core.management import CommandError
from django_typer.management import TyperCommand
from typer import Option

from core.db.connection_errors import get_connection_error_message
from core.errors import Refused
from core.transient_errors import LOCK_MESSAGE, is_lock_error

# Used as `user: UserOption = SYSTEM_USERNAME`, then `get_user_by_username(user)`.
UserOption = Annotated[str, Option("--user", metavar="NAME", help="Who is doing this, for the audit trail.")]
JsonOption = Annotated[bool, Option("--json", help="Print the result as JSON.")]


class RefdeskCommand(TyperCommand):
    # The checks import every URL and page, which would double the start-up time.
    requires_system_checks: Any = []
    suppressed_base_arguments = {"verbosity", "version", "settings", "pythonpath", "skip_checks", "force_color"}

    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            return super().execute(*args, **options)
        except (Refused, PermissionDenied) as error:
            raise CommandError(str(error)) from error
        except KafkaException as error:
            cause = error.args[0].str()
            raise CommandError(f"Kafka failed: {cause}. Start `refdesk up`, or check the Kafka settings.") from error
        except Exception as error:
            if is_lock_error(error):
                raise CommandError(LOCK_MESSAGE) from error
            if not (outage := get_connection_error_message(error)):
                raise
            cause = outage if settings.DATABASE_URL else "DATABASE_URL is not set"
            raise CommandError(f"PostgreSQL failed: {cause}. Start `refdesk up`, or check DATABASE_URL.") from error

    def write_result(self, result: Mapping[str, Any] | list[Any], text: str, *, as_json: bool) -> None:
        self.stdout.write(orjson.dumps(result, default=str, option=orjson.OPT_UTC_Z).decode() if as_json else text)


class ServerCommand(RefdeskCommand):
    """A process that serves until it is stopped."""

    def check_configuration(self) -> None:
        self.check(tags=["configuration"], include_deployment_checks=True)
