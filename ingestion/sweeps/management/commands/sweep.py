from typing import Annotated

from typer import Argument, Option

from core.accounts.roles import SYSTEM_USERNAME, get_user_by_username
from core.commands import JsonOption, UserOption
from core.jobs.commands import JobCommand
from ingestion.sweeps.kinds import SweepKind
from ingestion.sweeps.services.sweeps import start_sweep


class Command(JobCommand):
    help = "Sweep a source with all its keys, and wait for the end."

    def handle(
        self,
        source: Annotated[str, Argument(metavar="SOURCE", help="The source's name.")],
        kind: Annotated[SweepKind | None, Option(help="By default, the catalog and then commerce.")] = None,
        customer: Annotated[str, Option(metavar="NAME", help="Sweep for this customer, with their keys.")] = "",
        restart: Annotated[bool, Option("--restart", help="Do not resume an unfinished sweep.")] = False,
        user: UserOption = SYSTEM_USERNAME,
        as_json: JsonOption = False,
    ) -> None:
        job = start_sweep(
            source_name=source,
            kind=str(kind or ""),
            customer=customer,
            restart=restart,
            acting_user=get_user_by_username(user),
        )
        self.wait_and_report(job, as_json=as_json)
