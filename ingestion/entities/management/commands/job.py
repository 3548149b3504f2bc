from typing import Annotated

from typer import Argument, Option

from core.accounts.roles import SYSTEM_USERNAME, get_user_by_username
from core.commands import JsonOption, UserOption
from core.jobs.commands import JobCommand
from core.jobs.uploads.options import ErrorsOption
from ingestion.entities.kinds import RECOMPUTATIONS
from ingestion.entities.services.recomputations import start_recomputation


class Command(JobCommand):
    help = "Run a recomputation and wait. Exits 0 only if every row succeeds."

    def handle(
        self,
        kind: Annotated[str, Argument(metavar="KIND", help=", ".join(RECOMPUTATIONS))],
        entity_type: Annotated[str | None, Option("--type", metavar="TYPE", help="By default, every type.")] = None,
        errors: ErrorsOption = None,
        user: UserOption = SYSTEM_USERNAME,
        as_json: JsonOption = False,
    ) -> None:
        job = start_recomputation(kind=kind, entity_type=entity_type, acting_user=get_user_by_username(user))
        self.wait_and_report(job, as_json=as_json, errors_path=errors)
