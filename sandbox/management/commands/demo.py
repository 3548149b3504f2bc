from typing import Annotated

from django.conf import settings
from typer import Option

from config.settings.environment import env
from sandbox.commands import SandboxCommand
from sandbox.errors import SandboxError
from sandbox.initialization import initialize_database
from sandbox.supervisor import handle_stop_signals

# Each of these would send sample data to an external service.
EXTERNAL_SERVICE_PREFIXES = ("REFDESK_KAFKA_", "REFDESK_SOURCE_KAFKA_", "REFDESK_HANDBOOK_MAPPING", "REFDESK_STORAGE")


class Command(SandboxCommand):
    help = "Start everything, and run every demo section on real data. Safe to run again."

    def handle(
        self,
        then_exit: Annotated[bool, Option("--exit", help="Stop at the end, rather than keep serving.")] = False,
        # The steps that the demo runs in processes of their own.
        only_prepare: Annotated[bool, Option("--prepare", hidden=True)] = False,
        only_sections: Annotated[bool, Option("--sections", hidden=True)] = False,
        in_memory: Annotated[bool, Option("--in-memory", hidden=True)] = False,
    ) -> None:
        from sandbox.demo import runner

        if variables := [name for name in env.ENVIRON if name.startswith(EXTERNAL_SERVICE_PREFIXES)]:
            raise SandboxError(f"The demo puts sample data only into services that it starts. Unset {variables[0]}.")
        with handle_stop_signals():
            if only_prepare:
                initialize_database()
                runner.initialize_demo_directory()
            elif only_sections:
                runner.run_demo(has_real_kafka=not in_memory, then_exit=then_exit)
            else:
                self._run_stack_and_sections(then_exit=then_exit)

    def _run_stack_and_sections(self, *, then_exit: bool) -> None:
        from sandbox.stack import run_in_child_process, run_stack

        with run_stack(settings.REFDESK_HOME, for_demo=True) as stack:
            flags = {"--exit": then_exit, "--in-memory": not stack.has_real_kafka}
            with run_in_child_process(
                "demo", "--sections", *(flag for flag, is_set in flags.items() if is_set)
            ) as child:
                while child.running:
                    stack.restart_exited_processes()
                if child.wait():
                    raise SandboxError(f"The demo did not finish. The logs are in {settings.REFDESK_HOME / 'logs'}.")
