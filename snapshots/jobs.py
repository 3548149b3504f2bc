"""Job steps: generate each day, compare its hash with the database inventory, then send it or record the result.

The steps' parameter names, including `world` for the config, are stored in `jobs_chunk.arguments`.
"""

import tempfile
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta
from typing import IO, Any

from confluent_kafka import KafkaException
from django.core.files import File
from django.db.models.functions import Now

from core.alerts import clear_alert, raise_alert
from core.errors import Refused, ServiceUnavailable
from core.jobs.work import Postponed, Work
from snapshots.config import SnapshotConfig
from snapshots.generator import HashMismatch, SnapshotGenerator, SnapshotSummary
from snapshots.models import MISMATCH_ALERT, Delivery, Inventory, Outcome, Snapshot
from snapshots.sinks.kafka import KafkaSink

BROKER_RETRY_SECONDS = 60


def send_snapshots(work: Work, *, world: dict[str, Any], days: list[int], topic: str, scheduled: bool) -> None:
    sink = KafkaSink(SnapshotConfig.from_json(world), topic)
    with closing(_generate_attempts(work, world, days, topic=topic, scheduled=scheduled)) as attempts:
        for attempt in attempts:
            try:
                attempt.summary.require_hash(attempt.snapshot.sha256)
                sink.send(attempt.summary, attempt.file, attempt.on_rows_sent)
            except HashMismatch as mismatch:
                attempt.record_outcome(Outcome.MISMATCHED, str(mismatch))
                raise
            except Refused as error:
                attempt.record_outcome(Outcome.FAILED, str(error))
                raise
            except KafkaException as error:
                cause = f"Kafka did not acknowledge the snapshot of {attempt.summary.date}: {error.args[0].str()}"
                attempt.record_outcome(Outcome.FAILED, cause)
                # A scheduled job has no user to retry it, so it is postponed for as long as the outage lasts.
                raise (
                    Postponed(cause, seconds=BROKER_RETRY_SECONDS) if scheduled else ServiceUnavailable(cause)
                ) from error
            attempt.record_outcome(Outcome.SENT)


def verify_snapshots(work: Work, *, world: dict[str, Any], days: list[int]) -> None:
    with closing(_generate_attempts(work, world, days)) as attempts:
        for attempt in attempts:
            problem = attempt.summary.describe_mismatch(attempt.snapshot.sha256)
            attempt.record_outcome(Outcome.MISMATCHED if problem else Outcome.VERIFIED, problem)
    mismatched = Delivery.objects.filter(job=work.job, outcome=Outcome.MISMATCHED).order_by("snapshot__day")
    if first := mismatched.first():
        raise HashMismatch(f"{mismatched.count():,} of {len(days):,} snapshots differ. {first.error}")


@dataclass
class _DeliveryAttempt:
    work: Work
    snapshot: Snapshot
    summary: SnapshotSummary
    file: IO[bytes]
    started: float
    topic: str
    scheduled: bool
    on_rows_sent: Callable[[int], None]

    def record_outcome(self, outcome: Outcome, error: str = "") -> None:
        summary, subject = self.summary, str(self.snapshot.pk)
        with self.work.transaction():
            delivery, _ = Delivery.objects.update_or_create(
                snapshot=self.snapshot,
                job=self.work.job,
                defaults={
                    "scheduled": self.scheduled,
                    "topic": self.topic,
                    "outcome": outcome,
                    "error": error,
                    "sha256": summary.sha256,
                    "rows": summary.rows,
                    "size": summary.size,
                    "duration": timedelta(seconds=time.monotonic() - self.started),
                    "finished_at": Now(),
                },
            )
            if outcome == Outcome.MISMATCHED:
                raise_alert(MISMATCH_ALERT, error, subject=subject, link=delivery.get_absolute_url())
            else:
                clear_alert(MISMATCH_ALERT, subject=subject)
            if not error:
                self.work.count(ok=summary.rows, snapshots=1)
                # A retry resumes from the deliveries. The empty checkpoint only preserves the job's counts.
                self.work.save_checkpoint({})


def _generate_attempts(
    work: Work, config_json: dict[str, Any], days: list[int], *, topic: str = "", scheduled: bool = False
) -> Generator[_DeliveryAttempt]:
    """Generate each day that the job has not finished, and add it to the inventory if it is new."""
    config = SnapshotConfig.from_json(config_json)
    inventory, _ = Inventory.objects.get_or_create(dataset=config.dataset, settings=config.to_json())
    finished = set(Delivery.objects.filter(job=work.job, error="").values_list("snapshot__day", flat=True))
    with closing(SnapshotGenerator(config)) as generator:
        for index, day in enumerate(days):
            if day in finished:
                continue
            started = time.monotonic()
            with tempfile.TemporaryFile() as file:
                summary = generator.generate_snapshot(
                    day, file, _build_progress_callback(work, index, len(days), f"{config.get_date(day)}: generated")
                )
                with work.transaction():
                    snapshot, _ = inventory.snapshots.get_or_create(
                        day=day, defaults={"date": summary.date, "sha256": summary.sha256}
                    )
                if summary.sha256 == snapshot.sha256 and not snapshot.has_file():
                    _store_file(snapshot, file)
                on_rows_sent = _build_progress_callback(work, index, len(days), f"{summary.date}: sent")
                yield _DeliveryAttempt(work, snapshot, summary, file, started, topic, scheduled, on_rows_sent)


def _build_progress_callback(work: Work, done: int, total: int, label: str) -> Callable[[int], None]:
    return lambda rows: work.progress(done, total, note=f"{label} {rows:,} rows")


def _store_file(snapshot: Snapshot, file: IO[bytes]) -> None:
    unchanged = Snapshot.objects.filter(pk=snapshot.pk, file=snapshot.file.name or "")
    snapshot.file.save("snapshot", File(file), save=False)
    # A send job and a verify job can store the same day concurrently.
    if not unchanged.update(file=snapshot.file.name, file_stored_at=Now()):
        snapshot.file.delete(save=False)
