"""The nightly runs: which days are due, and which are late."""

from contextlib import suppress
from datetime import timedelta

from django.db.models import Q
from django.urls import reverse
from django.utils import timezone
from waffle.models import Switch

from core.accounts.roles import get_system_user
from core.alerts import get_open_alerts, set_alerts
from core.errors import Refused
from core.jobs.models import RETRYABLE, Job
from snapshots import generator
from snapshots.config import Dataset, SnapshotConfig
from snapshots.datasets.handbook import rows as handbook_rows
from snapshots.models import MISMATCH_ALERT, Delivery, Outcome, Snapshot
from snapshots.services import deliveries

SWITCH_PREFIX = "snapshots."
MISSED_ALERT = "snapshot_missed"
LATE_AFTER = timedelta(hours=2)
# After a scheduled job has failed or been cancelled. Without it, one cause would make a job every minute.
RETRY_DELAY = timedelta(hours=1)
MAX_DAYS_PER_JOB = 100


def get_dataset_names() -> list[str]:
    """The `SnapshotConfig.name` of every data set."""
    return [Dataset.HANDBOOK, Dataset.ORDERS, *_get_list_dataset_names()]


def get_scheduled_names() -> list[str]:
    active = set(Switch.objects.filter(active=True).values_list("name", flat=True))
    return [name for name in get_dataset_names() if SWITCH_PREFIX + name in active]


def get_scheduled_configs() -> list[SnapshotConfig]:
    return [SnapshotConfig.from_name(name) for name in get_scheduled_names()]


def create_list_switches() -> None:
    """Give each list that has no switch one that is off."""
    names = {SWITCH_PREFIX + name for name in _get_list_dataset_names()}
    missing = names - set(Switch.objects.values_list("name", flat=True))
    note = "Send this list's own snapshot every night, catching up from the day of its first entry."
    Switch.objects.bulk_create([Switch(name=name, note=note) for name in sorted(missing)], ignore_conflicts=True)


def get_unsent_days(config: SnapshotConfig) -> list[int]:
    """Return the days whose nightly run is due and that have not been sent."""
    first_day = handbook_rows.get_ended_days(config).start if config.dataset == Dataset.HANDBOOK else 0
    due = generator.get_snapshot_days(range(config.get_day_at(timezone.now()) + 1))
    # A scheduled delivery counts under any config. A manual delivery counts only under its own config.
    sent = Delivery.objects.filter(
        Q(scheduled=True) | Q(snapshot__inventory__settings=config.to_json()),
        snapshot__inventory__dataset=config.name,
        outcome=Outcome.SENT,
    )
    finished = set(map(config.get_day, sent.values_list("snapshot__date", flat=True)))
    return [day for day in due if day >= first_day and day not in finished]


def get_late_days(config: SnapshotConfig) -> list[int]:
    return [day for day in get_unsent_days(config) if config.get_day_end(day) + LATE_AFTER < timezone.now()]


def send_due_snapshots() -> None:
    missed = {}
    for config in get_scheduled_configs():
        dataset_jobs = Job.objects.filter(lane=deliveries.get_concurrency_key(config))
        # Checked before the unsent days: if a job finished between the two queries, its days would be sent twice.
        is_idle = not dataset_jobs.active().exists()
        stopped = dataset_jobs.filter(
            params__scheduled=True, status__in=RETRYABLE, finished_at__gt=timezone.now() - RETRY_DELAY
        )
        if is_idle and not stopped.exists() and (days := _get_sendable_days(config)):
            # The queue may be full, or a concurrent call may have submitted the job. The next call retries.
            with suppress(Refused):
                deliveries.send_snapshots(
                    config=config, days=days[:MAX_DAYS_PER_JOB], acting_user=get_system_user(), scheduled=True
                )
        if late := get_late_days(config):
            suffix = f", nor have {len(late) - 1:,} later ones" if len(late) > 1 else ""
            missed[config.name] = (
                f"The {config.name} snapshot of {config.get_date(late[0])} has not been sent{suffix}. "
                "The schedule keeps trying: its deliveries and jobs show the cause."
            )
    set_alerts(MISSED_ALERT, missed, link=reverse("admin:snapshots_delivery_changelist"))


def _get_list_dataset_names() -> list[str]:
    return [f"{Dataset.HANDBOOK}.{list_name}" for list_name in handbook_rows.get_list_names()]


def _get_sendable_days(config: SnapshotConfig) -> list[int]:
    """Exclude mismatched days, which need an operator and must not block later days."""
    subjects = list(get_open_alerts().filter(kind=MISMATCH_ALERT).values_list("subject", flat=True))
    mismatched = Snapshot.objects.filter(pk__in=subjects, inventory__settings=config.to_json())
    mismatched_days = set(mismatched.values_list("day", flat=True))
    return [day for day in get_unsent_days(config) if day not in mismatched_days]
