"""Quix Streams' PostgreSQL sink, upserting the source's city events into a plain table. Runs until stopped."""

import os
import sys
from urllib.parse import urlsplit

from city_rows import TABLE_NAME, build_city_row
from quixstreams import Application
from quixstreams.sinks.community.postgresql import PostgreSQLSink


def main(topic: str) -> None:
    database = urlsplit(os.environ["DATABASE_URL"])
    application = Application(
        broker_address=os.environ["KAFKA_BOOTSTRAP_SERVERS"],
        consumer_group=topic,
        auto_offset_reset="earliest",
        # A checkpoint flushes the sink: large batches, and no long wait for the last one.
        commit_every=10_000,
        commit_interval=0.5,
        consumer_poll_timeout=0.05,
        consumer_extra_config={
            "isolation.level": "read_committed",
            "fetch.queue.backoff.ms": 10,
            "fetch.wait.max.ms": 100,
        },
        loglevel="WARNING",
    )
    sink = PostgreSQLSink(
        host=database.hostname,
        port=database.port,
        dbname=database.path[1:],
        user=database.username,
        password=database.password,
        table_name=TABLE_NAME,
        schema_auto_update=False,
        primary_key_columns="id",
        upsert_on_primary_key=True,
        include_metadata=False,
    )
    application.dataframe(application.topic(topic)).apply(build_city_row).sink(sink)
    application.run()


if __name__ == "__main__":
    main(sys.argv[1])
