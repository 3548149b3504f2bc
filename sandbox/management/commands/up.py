from typing import Annotated

from django.conf import settings
from typer import Option

from sandbox.commands import SandboxCommand
from sandbox.initialization import initialize_database
from sandbox.supervisor import handle_stop_signals


class Command(SandboxCommand):
    help = "Run all of Refdesk, on embedded PostgreSQL, Redis and Kafka, until Ctrl-C. The data stays."

    def handle(self, only_prepare: Annotated[bool, Option("--prepare", hidden=True)] = False) -> None:
        if only_prepare:
            return initialize_database()
        from sandbox.stack import run_stack

        with handle_stop_signals(), run_stack(settings.REFDESK_HOME) as stack:
            while True:
                stack.restart_exited_processes()
