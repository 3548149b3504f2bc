import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from django.core.management import CommandError
from typer import Option

from core import audit
from core.accounts.roles import SYSTEM_USERNAME, Permission, get_user_by_username, require_permission
from core.commands import JsonOption, RefdeskCommand, UserOption
from core.errors import InvalidInput, NotFound
from core.jobs.commands import wait_for_job
from core.jobs.models import Job, Status
from snapshots import generator
from snapshots.config import MAX_DATE, Dataset, SnapshotConfig
from snapshots.generator import SnapshotSummary
from snapshots.models import Delivery, Inventory, Outcome, Snapshot
from snapshots.services import deliveries, exports

DAY_HELP = (
    "The day of the run, as YYYY-MM-DD or as a number counted from day 0, REFDESK_SNAPSHOT_START_DATE. "
    "The run of day D sends the snapshot of day D-1, and the run of day 0 sends nothing."
)
LIST_HELP = "One list of the handbook, as a data set with its own inventory and topic."
ALLOW_MISSING_HELP = "With --verify --out: accept files that have been removed from the directory."
VERIFY_HELP = "Send nothing: regenerate inventoried snapshots and compare hashes. The other options filter them."


@dataclass(frozen=True)
class Selection:
    """Which inventoried snapshots to verify. An option that was not given matches every snapshot."""

    run_day: str | None
    run_count: int
    settings: dict[str, object]

    def get_days(self, config: SnapshotConfig) -> range:
        if any(value not in (None, getattr(config, name)) for name, value in self.settings.items()):
            return range(0)
        if self.run_day is None:
            return range(config.get_day(MAX_DATE))
        return generator.resolve_run_days(config, config.parse_day(self.run_day), self.run_count)


class Command(RefdeskCommand):
    help = (
        "Send daily snapshots to Kafka, or write them to a directory. "
        "Like a nightly export, the run of day D sends the snapshot of day D-1, and the run of day 0 sends nothing."
    )

    def handle(
        self,
        day: Annotated[str | None, Option(metavar="D", help=DAY_HELP)] = None,
        days: Annotated[int, Option(metavar="N", help="How many days to run, from that day on.")] = 1,
        dataset: Annotated[Dataset | None, Option(help="Orders, unless this or --list is given.")] = None,
        list_name: Annotated[str | None, Option("--list", metavar="NAME", help=LIST_HELP)] = None,
        seed: Annotated[int | None, Option(metavar="S", help="Another seed makes another shop.")] = None,
        orders_per_day: Annotated[int | None, Option(metavar="K", help="The shop's daily average.")] = None,
        out: Annotated[Path | None, Option(metavar="DIR", help="Write files and inventory.json here.")] = None,
        verify: Annotated[bool, Option("--verify", help=VERIFY_HELP)] = False,
        allow_missing: Annotated[bool, Option("--allow-missing", help=ALLOW_MISSING_HELP)] = False,
        user: UserOption = SYSTEM_USERNAME,
        as_json: JsonOption = False,
    ) -> None:
        self._as_json, self._user = as_json, user
        self._results: list[dict[str, Any]] = []
        if day is None and (not verify or days != 1):
            raise InvalidInput(
                "Give --day, the day of the run, as YYYY-MM-DD or as a number. Only --verify needs none."
            )
        if allow_missing and not (verify and out):
            raise InvalidInput("--allow-missing requires --verify and --out.")
        options: dict[str, Any] = {"seed": seed, "orders_per_day": orders_per_day, "list_name": list_name}
        try:
            if verify:
                selection = Selection(day, days, {"dataset": dataset, **options})
                if out:
                    self._verify_directory(out, selection, allow_missing=allow_missing)
                else:
                    self._verify_database(selection)
            else:
                default_dataset = Dataset.ORDERS if list_name is None else Dataset.HANDBOOK
                config = SnapshotConfig.from_settings(dataset or default_dataset, **options)
                self._send_or_export(config, generator.resolve_run_days(config, config.parse_day(day or ""), days), out)
        except OSError as error:
            raise CommandError(
                f"{error.filename or out}: {error.strerror}. Check the directory and its disk."
            ) from error
        finally:
            # A run that fails partway still reports the snapshots that it completed.
            if as_json and (self._results or not sys.exception()):
                self.write_result({"snapshots": self._results}, "", as_json=True)

    def _send_or_export(self, config: SnapshotConfig, days: range, out: Path | None) -> None:
        if not days:
            self._print_line("The run of day 0 sends nothing, as there is no day before it: 0 rows.")
        elif out is None:
            self._wait_for_jobs(
                [deliveries.send_snapshots(config=config, days=days, acting_user=get_user_by_username(self._user))]
            )
        else:
            self._authorize_export(config, "snapshot.exported", folder=str(out), days=[days[0], days[-1]])
            generator.require_available_days(config, days)
            for summary in exports.write_snapshots(out, config, days):
                self._report_snapshot(summary, "written", f"to {out / config.get_file_name(summary.day)}")

    def _verify_directory(self, out: Path, selection: Selection, *, allow_missing: bool) -> None:
        inventory = exports.read_inventory(out)
        days = selection.get_days(inventory.config)
        entries = [entry for entry in inventory.snapshots if entry.day in days]
        if not entries:
            raise NotFound(f"The inventory in {out} has no such snapshot. It is of {inventory.config}.")
        self._authorize_export(inventory.config, "snapshot.export_verified", folder=str(out))
        problems = []
        results = exports.verify_snapshots(out, inventory.config, entries, allow_missing=allow_missing)
        for summary, outcome, problem in results:
            self._report_snapshot(summary, outcome)
            problems += [problem] if problem else []
        if problems:
            raise CommandError(f"{len(problems):,} of {len(entries):,} snapshots differ. {problems[0]}")

    def _verify_database(self, selection: Selection) -> None:
        selected = Snapshot.objects.none()
        for inventory in Inventory.objects.all():
            days = selection.get_days(inventory.config)
            selected |= inventory.snapshots.filter(day__gte=days.start, day__lt=days.stop)
        self._wait_for_jobs(
            deliveries.verify_snapshots(snapshots=selected, acting_user=get_user_by_username(self._user))
        )

    def _authorize_export(self, config: SnapshotConfig, action: str, **details: Any) -> None:
        """Check the user's role and write an audit event, for handbook data only: orders need no database."""
        if config.dataset == Dataset.HANDBOOK:
            require_permission(user := get_user_by_username(self._user), Permission.OPERATE)
            audit.record_event(action, actor=user, dataset=config.name, **details)

    def _wait_for_jobs(self, jobs: Iterable[Job]) -> None:
        errors = []
        for job in map(wait_for_job, jobs):
            for delivery in Delivery.objects.filter(job=job).select_related("snapshot__inventory").order_by("id"):
                is_sent = delivery.outcome == Outcome.SENT
                self._report_snapshot(
                    delivery.summary, delivery.outcome, f"to the topic {delivery.topic}" if is_sent else ""
                )
            errors += [job.error] if job.status != Status.COMPLETED else []
        if errors:
            raise CommandError(errors[0])

    def _report_snapshot(self, summary: SnapshotSummary, outcome: str, destination: str = "") -> None:
        self._results.append({**asdict(summary), "outcome": outcome})
        label = f"{summary.dataset} {summary.date} (day {summary.day})"
        self._print_line(f"{label}: {summary.rows:,} rows, {outcome} {destination}".rstrip())

    def _print_line(self, line: str) -> None:
        if not self._as_json:
            self.stdout.write(line)
