"""Queues the jobs that send snapshots to Kafka or verify the database inventory."""

from collections.abc import Sequence

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet

from core.accounts.roles import require_permission
from core.errors import NotFound, Refused
from core.jobs import lifecycle
from core.jobs.models import Job
from snapshots import generator
from snapshots.config import GENERATOR_VERSIONS, SnapshotConfig
from snapshots.kinds import SEND, VERIFY
from snapshots.models import Inventory, Snapshot


def send_snapshots(
    *,
    config: SnapshotConfig,
    days: Sequence[int],
    acting_user: User,
    scheduled: bool = False,
    idempotency_key: str = "",
) -> Job:
    """Queue the snapshots of the ascending `days`. A day that was sent before is sent again.

    Raises Refused if `days` is empty or a day is unavailable, or if `scheduled` and the data set has an active job.
    """
    require_permission(acting_user, SEND.permission)
    if not days:
        raise Refused("The run of day 0 sends nothing, as there is no day before it.")
    generator.require_available_days(config, days)
    return lifecycle.submit(
        kind=SEND,
        acting_user=acting_user,
        title=f"Send {_describe_days(config, days)}",
        params={
            "world": config.to_json(),
            "days": list(days),
            "topic": config.topic,
            "scheduled": scheduled,
        },
        lane=get_concurrency_key(config),
        exclusive=scheduled,
        idempotency_key=idempotency_key,
    )


@transaction.atomic
def verify_snapshots(*, snapshots: QuerySet[Snapshot], acting_user: User) -> list[Job]:
    """Queue a job for each config among `snapshots`, which regenerates them and compares hashes.

    Raises NotFound if none of them has the current generator version.
    """
    require_permission(acting_user, VERIFY.permission)
    jobs = []
    for inventory in Inventory.objects.filter(pk__in=snapshots.values("inventory")).order_by("pk"):
        config = inventory.config
        if config.generator == GENERATOR_VERSIONS[config.dataset]:
            days = sorted(set(snapshots.filter(inventory=inventory).values_list("day", flat=True)))
            params = {"world": config.to_json(), "days": days}
            title = f"Verify {_describe_days(config, days)}"
            jobs.append(lifecycle.submit(kind=VERIFY, acting_user=acting_user, title=title, params=params))
    if not jobs:
        raise NotFound("The inventory has no such snapshot from this release's generator. Send one first.")
    return jobs


def get_concurrency_key(config: SnapshotConfig) -> str:
    """Jobs of one data set run serially, so that its days are sent in order."""
    return f"snapshots.{config.name}"


def _describe_days(config: SnapshotConfig, days: Sequence[int]) -> str:
    first, last = config.get_date(days[0]), config.get_date(days[-1])
    if len(days) == 1:
        return f"the {config.name} snapshot of {first}"
    return f"{len(days):,} {config.name} snapshots, {first} to {last}"
