import time
from typing import Annotated

import pytimeparse2
from django.core.management import CommandError
from django_typer.management import command
from typer import Argument, Option

from core.accounts.roles import SYSTEM_USERNAME, Permission, get_user_by_username, require_permission
from core.commands import JsonOption, RefdeskCommand, UserOption
from core.errors import InvalidInput, NotFound
from handbook.models import ResyncRun
from handbook.models.states import Mode, RunStatus
from handbook.resync.lifecycle import get_run
from handbook.resync.summary import summarize_run
from handbook.services import runs

RunArgument = Annotated[int | None, Argument(metavar="[RUN]", help="The latest run, if left out.")]
WaitOption = Annotated[bool, Option("--wait", help="Return only when the run has stopped running.")]


class Command(RefdeskCommand):
    help = "Bootstrap the replica, or reconcile it with the source."

    @command()
    def start(
        self,
        mode: Annotated[Mode, Option()],
        types: Annotated[
            str | None, Option(metavar="A,B", help="The lists to cover. By default, every enabled one.")
        ] = None,
        quiet: Annotated[
            str | None, Option(help="Close the window after this long with no new id. 10m by default.")
        ] = None,
        timeout: Annotated[str, Option(help="Close the window after this long in any case.")] = "2h",
        wait: WaitOption = False,
        user: UserOption = SYSTEM_USERNAME,
        as_json: JsonOption = False,
    ) -> None:
        """Open a window in which the source sends everything again."""
        run = runs.start_run(
            mode=mode,
            types=None if types is None else [name.strip().lower() for name in types.split(",") if name.strip()],
            quiet_seconds=None if quiet is None else _parse_duration("--quiet", quiet),
            timeout_seconds=_parse_duration("--timeout", timeout),
            acting_user=get_user_by_username(user),
        )
        self._show_run(run, wait=wait, as_json=as_json)

    @command()
    def status(
        self,
        run: RunArgument = None,
        wait: WaitOption = False,
        user: UserOption = SYSTEM_USERNAME,
        as_json: JsonOption = False,
    ) -> None:
        """Show a run's progress and what to do next."""
        require_permission(get_user_by_username(user), Permission.VIEW)
        self._show_run(get_run(_get_run_id(run)), wait=wait, as_json=as_json)

    @command()
    def reemission(
        self,
        run: RunArgument = None,
        counts: Annotated[
            str, Option(metavar="TYPE=N,...", help="How many rows the source has. TYPE= clears one.")
        ] = "",
        user: UserOption = SYSTEM_USERNAME,
        as_json: JsonOption = False,
    ) -> None:
        """Record that the source was asked to send everything again."""
        recorded = runs.record_reemission(
            run_id=_get_run_id(run), counts=_parse_counts(counts), acting_user=get_user_by_username(user)
        )
        self._show_run(recorded, wait=False, as_json=as_json)

    @command()
    def close(
        self,
        run: RunArgument = None,
        wait: WaitOption = False,
        user: UserOption = SYSTEM_USERNAME,
        as_json: JsonOption = False,
    ) -> None:
        """Close the window now."""
        self._show_run(
            runs.close_window(run_id=_get_run_id(run), acting_user=get_user_by_username(user)),
            wait=wait,
            as_json=as_json,
        )

    @command()
    def cancel(
        self,
        run: RunArgument = None,
        reason: str = "",
        user: UserOption = SYSTEM_USERNAME,
        as_json: JsonOption = False,
    ) -> None:
        """End a run. The decisions made so far stand."""
        cancelled = runs.cancel_run(run_id=_get_run_id(run), reason=reason, acting_user=get_user_by_username(user))
        self._show_run(cancelled, wait=False, as_json=as_json)

    def _show_run(self, run: ResyncRun, *, wait: bool, as_json: bool) -> None:
        while wait and run.status == RunStatus.RUNNING:
            time.sleep(0.25)
            run.refresh_from_db()
        summary = summarize_run(run)
        lines = [
            f"Run {run.pk} ({run.mode}): {run.status}.",
            *(
                f"  {progress.type:<9}{progress.seen:>10,} seen ({progress.new:,} new), "
                f"{progress.expected:,} expected, {progress.applied:,} applied, {progress.stale:,} stale, "
                f"{progress.dead_lettered:,} dead-lettered, {progress.candidates:,} candidates"
                for progress in run.progress.all()
            ),
            *(f"Warning: {warning}" for warning in summary["warnings"]),
            summary["next_step"],
        ]
        self.write_result(summary, "\n".join(lines), as_json=as_json)
        if wait and run.status in (RunStatus.FAILED, RunStatus.CANCELLED):
            raise CommandError(summary["next_step"])


def _get_run_id(run_id: int | None) -> int:
    if run_id is not None:
        return run_id
    if latest := ResyncRun.objects.first():
        return latest.pk
    raise NotFound("There has been no run yet. Start one with `refdesk resync start --mode bootstrap`.")


def _parse_duration(option: str, duration: str) -> int:
    seconds = pytimeparse2.parse(duration)
    if not isinstance(seconds, int | float):
        raise InvalidInput(f"{option} must be a duration such as 30s, 10m or 2h, and is {duration!r}.")
    return int(seconds)


def _parse_counts(text: str) -> dict[str, int | None]:
    try:
        pairs = (pair.split("=") for pair in text.split(",") if pair.strip())
        return {name.strip().lower(): int(count) if count.strip() else None for name, count in pairs}
    except ValueError:
        raise InvalidInput(f"--counts must look like LIST=250,LIST=152152, and is {text!r}.") from None
