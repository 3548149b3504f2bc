"""Restores of PostgreSQL or Kafka to a copy of its data directory, while Refdesk's processes go on running."""

import shutil
import signal
import subprocess
import time
from contextlib import ExitStack

from sandbox.drills.context import RoundContext
from sandbox.drills.faults.sources import expect_republishing, settle_gap
from sandbox.drills.remedies import CONFLICTS, DELETES, settle_list
from sandbox.services.base import Service


def restore_service(context: RoundContext, name: str, seconds: float) -> None:
    context.wait_until_published()
    {"postgres": _restore_postgres, "kafka": _restore_kafka}[name](context)


def _restore_postgres(context: RoundContext) -> None:
    """The database forgets events, offsets and decisions, and our topics are ahead of it."""
    postgres = context.cluster.postgres
    postgres.stop()
    context.log.database_backup_at = context.log.database_backup_at or time.time()
    _back_up_data(postgres)
    postgres.start()
    _change_sources(context)
    _replace_data(postgres)
    for source in context.sources.values():
        source.edit_rows()
        settle_list(context, source, "a restore of PostgreSQL", {CONFLICTS, DELETES})


def _restore_kafka(context: RoundContext) -> None:
    """The source's topics and ours keep their ids, and lose their latest messages."""
    kafka, topics = context.cluster.kafka, context.topics
    kafka.launch().signal(signal.SIGSTOP)
    _back_up_data(kafka)
    kafka.launch().signal(signal.SIGCONT)
    _change_sources(context)
    old_ends = {name: topics.fetch_end_offsets(source.topic) for name, source in context.sources.items()}
    with ExitStack() as republishing:
        for name in context.sources:
            republishing.enter_context(expect_republishing(context, name))
        _replace_data(kafka)
        for name, source in context.sources.items():
            source.reconnect()
            # Equal offsets would not show whether the consumer has read the new messages or only the lost ones.
            while True:
                source.edit_rows()
                context.client.wait_until(f"Kafka to store the messages of {source.topic}", source.is_flushed)
                ends = zip(topics.fetch_end_offsets(source.topic), old_ends[name], strict=True)
                if all(new_end != old_end for new_end, old_end in ends):
                    break
    for name in context.sources:
        settle_gap(context, name, "a restore of Kafka")


def _change_sources(context: RoundContext) -> None:
    """Make the changes that the restore will lose."""
    for source in context.sources.values():
        source.edit_rows()
        source.reset_versions()
        source.delete_rows()
        settle_list(context, source, "changes that followed a backup", {CONFLICTS, DELETES})
    context.wait_until_published()


def _back_up_data(service: Service) -> None:
    # Unlike `shutil`, `cp` keeps owners, and the holes in Kafka's preallocated indexes.
    subprocess.run(["cp", "-Rp", service.directory / "data", service.directory / "backup"], check=True)


def _replace_data(service: Service) -> None:
    service.stop()
    shutil.rmtree(service.directory / "data")
    (service.directory / "backup").rename(service.directory / "data")
    service.start()
