"""Sends the first week of order snapshots, then verifies them."""

from waffle.models import Switch

from core.jobs.models import Job, Status
from core.web.admin.base import get_admin_url
from sandbox.demo.context import DemoContext
from sandbox.errors import SandboxError
from snapshots.config import Dataset, SnapshotConfig
from snapshots.models import Delivery, Snapshot
from snapshots.services import deliveries

WEEK = range(7)


def run_section(demo: DemoContext) -> str:
    config = SnapshotConfig.from_settings(Dataset.ORDERS)
    week = Snapshot.objects.filter(inventory__settings=config.to_json(), day__in=WEEK)
    if week.count() < len(WEEK):
        _wait_for_job(
            demo,
            deliveries.send_snapshots(config=config, days=WEEK, acting_user=demo.admin),
            "Sending a week of order snapshots",
        )
    (verify_job,) = deliveries.verify_snapshots(snapshots=week, acting_user=demo.admin)
    _wait_for_job(demo, verify_job, "Verifying the snapshots")
    switch = Switch.objects.get(name=f"snapshots.{Dataset.ORDERS}")
    switch.active = True
    switch.save()
    demo.next_steps.append(f"Download or verify a snapshot: {demo.build_url(get_admin_url(Delivery))}")
    return f"Snapshots: {len(WEEK)} days of orders ({verify_job.rows_ok:,} rows) sent to Kafka and verified."


def _wait_for_job(demo: DemoContext, job: Job, label: str) -> None:
    demo.wait_until(label, lambda: not Job.objects.active().filter(pk=job.pk).exists())
    job.refresh_from_db()
    if job.status != Status.COMPLETED:
        raise SandboxError(f"{job} ended as {job.status}. {job.error}")
