"""Debezium's JDBC sink in Kafka Connect, upserting cities into a plain table."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import orjson

from benchmarks.baselines.city_rows import TABLE_NAME
from sandbox.processes import ChildProcess
from sandbox.services import downloads
from sandbox.services.base import LOOPBACK, find_free_port, write_private_file
from sandbox.services.debezium import CONNECT_POM

POM_DIRECTORY = Path(__file__).parent
COLUMN_TYPES = {
    **dict.fromkeys(["id", "name", "search_name", "country_id", "region_id", "event_id"], "string"),
    **dict.fromkeys(["latitude", "longitude"], "double"),
    "version": "int64",
}


def start_sink(topic: str, directory: Path) -> ChildProcess:
    """The topic's messages must be the table's rows already: the sink maps nothing."""
    database = urlsplit(os.environ["DATABASE_URL"])
    schema = {"type": "struct", "fields": [{"field": name, "type": kind} for name, kind in COLUMN_TYPES.items()]}
    worker = {
        "bootstrap.servers": os.environ["KAFKA_BOOTSTRAP_SERVERS"],
        "listeners": f"http://{LOOPBACK}:{find_free_port()}",
        "offset.storage.file.filename": directory / "connect.offsets",
        "plugin.discovery": "service_load",
        "key.converter": "org.apache.kafka.connect.storage.StringConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        # Said once here, so that no message has to carry it.
        "value.converter.schema.content": orjson.dumps(schema).decode(),
        "consumer.isolation.level": "read_committed",
        "consumer.max.poll.records": 5_000,
        "consumer.fetch.max.wait.ms": 100,
    }
    connector = {
        "name": topic,
        "topics": topic,
        "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
        "tasks.max": 1,
        "connection.url": f"jdbc:postgresql://{database.hostname}:{database.port}{database.path}",
        "connection.username": database.username,
        "connection.password": database.password,
        "collection.name.format": TABLE_NAME,
        "insert.mode": "upsert",
        "primary.key.mode": "record_value",
        "primary.key.fields": "id",
        "quote.identifiers": "true",
        "batch.size": 5_000,
        "dialect.postgres.unnest.insert.enabled": "true",
        # No key repeats within a batch here, so the buffer would only cost time.
        "use.reduction.buffer": "false",
    }
    files = [
        _write_properties(directory / "worker.properties", worker),
        _write_properties(directory / "sink.properties", connector),
    ]
    jars = os.pathsep.join(
        f"{downloads.install_maven_jars(pom)}/*" for pom in (CONNECT_POM, POM_DIRECTORY / "debezium-pom.xml")
    )
    java: list[str | Path] = [downloads.find_java(), "-Xms1g", "-Xmx2g", "-XX:+UseParallelGC", "-cp", jars]
    return ChildProcess(
        [*java, "org.apache.kafka.connect.cli.ConnectStandalone", *files], log=directory / "connect.log"
    )


def _write_properties(path: Path, settings: dict[str, Any]) -> Path:
    write_private_file(path, "".join(f"{name}={value}\n" for name, value in settings.items()))
    return path
