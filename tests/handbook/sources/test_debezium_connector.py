"""Debezium's PostgreSQL connector in Kafka Connect, configured from docs/examples/, on a source database of its own."""

import random
import threading
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

import orjson
import psycopg
import pytest
from django.core.management import call_command
from django.db.models import F

from core.alerts import get_open_alerts
from core.schedules import parse_timing
from handbook import tasks
from handbook.consumer.loop import run_consumer
from handbook.models import Candidate, Conflict, DeadLetter, Entry, ResyncRun, SourceState, SyncState
from handbook.models.states import Resolution
from handbook.services.review import decide_candidates
from handbook.services.schedules import set_schedule
from sandbox.services.debezium import DebeziumWorker
from sandbox.services.postgres import Postgres
from tests.handbook.sources.snapshot_support import advance_jobs
from tests.handbook.support import define_list, get_state, get_totals
from tests.support.kafka import make_unique_name, send_messages
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.services, pytest.mark.timeout(600)]

EXAMPLES = Path(__file__).parents[3] / "docs/examples"
TIMEOUT_SECONDS = 180
SCHEMA = """
    CREATE TABLE countries (id int PRIMARY KEY, name text NOT NULL, iso2 char(2), iso3 char(3), numeric_code char(3));
    CREATE TABLE states (id int PRIMARY KEY, name text, country_id int, iso3166_2 text);
    CREATE TABLE cities (
        id int PRIMARY KEY, name text, country_id int, state_id int, latitude numeric(10, 8), longitude numeric(11, 8),
        timezone text, population numeric(12, 0)
    );
    CREATE TABLE currencies (
        id int PRIMARY KEY, name text, code char(3), "numeric" smallint, symbol text, minor_units smallint DEFAULT 2,
        updated_at timestamptz DEFAULT now()
    );
    CREATE TABLE languages (id int PRIMARY KEY, name text, code text, native_name text, padding text);
    ALTER TABLE languages ALTER native_name SET STORAGE EXTERNAL, ALTER padding SET STORAGE PLAIN;
    CREATE TABLE signals (id varchar(42) PRIMARY KEY, type varchar(32), data varchar(2048));
    INSERT INTO countries VALUES (1, 'Austria', 'AT', 'AUT', '040'), (2, 'France', 'FR', 'FRA', '250');
    INSERT INTO states VALUES (1, 'Tyrol', 1, 'AT-7');
    INSERT INTO cities
    SELECT n, 'City ' || n, 1, 1, 47 + n / 1000.0, -n / 100.0, 'Europe/Vienna', 1000 * n
    FROM generate_series(1, 200) AS n;
    INSERT INTO currencies VALUES (1, 'Euro', 'EUR', 978, '€', 2), (2, 'Silver', 'XAG', 961, NULL, NULL);
    INSERT INTO languages VALUES (1, 'German', 'de', 'Deutsch'), (2, 'French', 'fr', 'français');
"""


class SourceDatabase:
    """A database with SCHEMA, and the connector that streams it."""

    def __init__(self, worker, server, kafka, topic_prefix):
        self.worker, self.server, self.kafka, self.topic_prefix = worker, server, kafka, topic_prefix
        self.name = make_unique_name().replace("-", "_")
        with psycopg.connect(server.address, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {self.name}")
        self.connection = self.connect(autocommit=True)
        self.execute(SCHEMA)

    def connect(self, **options):
        return psycopg.connect(self.server.address, dbname=self.name, **options)

    def execute(self, statement, *parameters):
        return self.connection.execute(statement, parameters or None)

    def read_example(self, name):
        return (EXAMPLES / name).read_text().replace('"geo', f'"{self.topic_prefix}')

    def start_connector(self, **overrides):
        """`overrides` are connector settings with `_` for `.`. None removes one."""
        address = urlsplit(self.server.address)
        config = orjson.loads(self.read_example("debezium-connector.json")) | {
            "database.hostname": address.hostname,
            "database.port": address.port,
            "database.user": address.username,
            "database.password": address.password,
            "database.dbname": self.name,
            "slot.name": self.name,
            "signal.kafka.bootstrap.servers": self.kafka.address,
            "signal.poll.interval.ms": 200,
            "poll.interval.ms": 50,
            **{name.replace("_", "."): value for name, value in overrides.items()},
        }
        self.worker.put_connector(self.name, {name: value for name, value in config.items() if value is not None})
        query = "SELECT FROM pg_stat_replication JOIN pg_replication_slots ON pid = active_pid WHERE slot_name = %s"
        wait_for(lambda: self.execute(query, self.name).rowcount)

    def close(self):
        if not self.connection.closed:
            self.connection.close()
            self.worker.delete_connector(self.name)


@pytest.fixture(scope="module")
def worker(real_kafka, tmp_path_factory):
    with DebeziumWorker(tmp_path_factory.mktemp("connect"), real_kafka.address) as worker:
        yield worker


@pytest.fixture(scope="module")
def source_server(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("source"), disposable=True, wal_level="logical") as server:
        yield server


@pytest.fixture
def source(worker, source_server, real_kafka, own_topics, use_mapping):
    database = SourceDatabase(worker, source_server, real_kafka, make_unique_name())
    database.mapping = database.read_example("debezium.toml").replace('"refdesk"', f'"{database.name}"')
    use_mapping(database.mapping)
    yield database
    database.close()


def wait_for(condition):
    return wait_until(condition, timeout=TIMEOUT_SECONDS, interval=0.2)


def wait_for_value(key, name, value):
    wait_for(lambda: (entry := Entry.objects.filter(key=key).first()) and entry.published_state[name] == value)


def get_queued_deletes(list_name):
    queued = Candidate.objects.filter(run=None, resolution="pending", type=list_name)
    return set(queued.values_list("external_id", flat=True))


def wait_for_twin(key):
    selection = Candidate.objects.filter(run=None, entry=key, twin_reason="key_changed")
    wait_for(lambda: tasks.advance_runs() or selection.exists())
    return selection


def read_check_warnings(capsys):
    capsys.readouterr()
    call_command("handbook", "check", "--json")
    return {topic["type"]: topic["warnings"] for topic in orjson.loads(capsys.readouterr().out) if topic["warnings"]}


def check_snapshot():
    wait_for(lambda: get_totals("city", "live")["live"] == 200)
    wait_for_value("currency:2", "code", "XAG")
    city = get_state("city:7")
    assert (city["latitude"], city["longitude"], city["population"]) == (47.007, -0.07, 7000)
    assert get_state("currency:2")["minor_units"] is None


def check_unchanged_large_value(source):
    source.execute("INSERT INTO languages VALUES (3, 'Chinese', 'zh', repeat('字', 400), repeat('x', 2000))")
    source.execute("UPDATE languages SET name = 'Mandarin' WHERE id = 3")
    wait_for_value("language:3", "name", "Mandarin")
    assert get_state("language:3")["native_name"] == "字" * 400


def check_key_update(source):
    source.execute("UPDATE cities SET id = 1006 WHERE id = 6")
    wait_for_value("city:1006", "name", "City 6")
    assert wait_for_twin("city:6").get().twin_id == "city:1006"


def check_key_update_with_unique_codes(source, api, administrator):
    source.execute("UPDATE countries SET id = 20 WHERE id = 2")
    wait_for(DeadLetter.objects.filter(entry_key="country:20").exists)
    selection = wait_for_twin("country:2")
    assert [item["id"] for item in api.get("handbook/country?alpha2=FR").json()["items"]] == ["2"]
    decision = {"resolution": Resolution.ARCHIVED, "replace_with_twin": True, "acknowledge_suspect": True}
    decide_candidates(run_id=None, selection=selection, acting_user=administrator, **decision)
    assert [item["id"] for item in api.get("handbook/country?alpha2=FR").json()["items"]] == ["20"]
    assert get_state("country:2")["replaced_by"] == "20"


def check_truncate(source):
    source.execute("TRUNCATE languages")
    wait_for(lambda: get_queued_deletes("language") == {"1", "2", "3"})


def check_two_column_key(source):
    define_list(source.read_example("debezium-list.toml"))
    source.execute("CREATE TABLE provinces (country_id int, code text, name text, PRIMARY KEY (country_id, code))")
    source.execute("INSERT INTO provinces VALUES (1, '01', 'Burgenland'), (20, '01', 'Ain')")
    wait_for_value("province:1:01", "name", "Burgenland")
    wait_for_value("province:20:01", "name", "Ain")
    source.execute("DELETE FROM provinces WHERE country_id = 20")
    wait_for(lambda: get_queued_deletes("province") == {"20:01"})


def check_renamed_column(source):
    source.execute("ALTER TABLE cities RENAME population TO inhabitants")
    source.execute("UPDATE cities SET name = 'Eleven' WHERE id = 11")
    dead_letter = wait_for(DeadLetter.objects.filter(entry_key="city:11").first)
    assert "no column `population`" in dead_letter.reason
    assert get_state("city:11")["population"] == 11_000


def check_overlapping_updates(source):
    with source.connect() as earlier:
        earlier.execute("SELECT now()")
        source.execute("UPDATE currencies SET name = 'First commit', updated_at = now() WHERE id = 1")
        earlier.execute("UPDATE currencies SET name = 'Second commit', updated_at = now() WHERE id = 1")
    conflict = wait_for(Conflict.objects.filter(key="currency:1", status="open").first)
    assert conflict.source_event.values["name"] == "Second commit"


@pytest.mark.parametrize("has_schemas", [True, False], ids=["schemas", "no schemas"])
def test_each_kind_of_change_to_a_table_has_its_effect(
    source, use_mapping, run_loop, administrator, administrator_api, has_schemas
):
    lines = [line for line in source.mapping.splitlines() if not (has_schemas and line.startswith("scales"))]
    use_mapping("\n".join(lines).replace("[currency]", '[currency]\nfields = { version = "after.updated_at" }'))
    source.start_connector(key_converter_schemas_enable=has_schemas, value_converter_schemas_enable=has_schemas)
    run_loop(run_consumer)

    check_snapshot()
    check_unchanged_large_value(source)
    check_key_update(source)
    check_truncate(source)
    check_key_update_with_unique_codes(source, administrator_api, administrator)
    check_two_column_key(source)
    check_overlapping_updates(source)
    assert not DeadLetter.objects.filter(status="open").exists()
    check_renamed_column(source)


def test_the_connectors_defaults_replicate_and_an_update_applies_after_the_database_has_moved(
    source, run_loop, tmp_path, capsys
):
    for _ in range(5):
        source.execute("SELECT pg_logical_emit_message(false, 'test', ''), pg_switch_wal()")
    source.start_connector(value_converter_replace_null_with_default=None, skipped_operations=None)
    run_loop(run_consumer)
    source.execute("UPDATE cities SET name = 'Before the move' WHERE id = 1")
    wait_for_value("city:1", "name", "Before the move")
    wait_for_value("currency:2", "minor_units", 2)
    [(list_name, [warning])] = read_check_warnings(capsys).items()
    assert list_name == "currency"
    assert "A NULL in `after.minor_units` arrives as the column's default" in warning
    [old_position] = source.execute("SELECT pg_current_wal_lsn()").fetchone()
    source.close()

    with Postgres(tmp_path / "moved", disposable=True, wal_level="logical") as server:
        moved = SourceDatabase(source.worker, server, source.kafka, source.topic_prefix)
        moved.start_connector()
        moved.execute("UPDATE cities SET name = 'After the move' WHERE id = 1")
        wait_for_value("city:1", "name", "After the move")
        wait_for_value("currency:2", "minor_units", None)
        assert moved.execute("SELECT pg_current_wal_lsn() < %s", old_position).fetchone() == (True,)
        moved.close()
    assert read_check_warnings(capsys) == {}


@contextmanager
def edit_cities_randomly(source, min_edit_count):
    """Insert, update and delete cities until the block has ended and `min_edit_count` statements have changed one."""
    stopping, rng = threading.Event(), random.Random(16)
    statements = [
        "INSERT INTO cities VALUES (%(id)s, %(name)s, 1, 1, 1.5, 2.5, 'UTC', 3) ON CONFLICT DO NOTHING",
        "UPDATE cities SET name = %(name)s, population = population + 1 WHERE id = %(id)s",
        "DELETE FROM cities WHERE id = %(id)s",
    ]

    def edit_cities():
        edit_count = 0
        with source.connect(autocommit=True) as connection:
            while edit_count < min_edit_count or not stopping.wait(0.05):
                parameters = {"id": rng.randrange(201, 3000), "name": f"Edit {edit_count}"}
                edit_count += connection.execute(rng.choice(statements), parameters).rowcount
                stopping.wait(0.0005)

    thread = threading.Thread(target=edit_cities)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


def read_undeleted_cities():
    keys = SyncState.objects.filter(deleted_at_source=None).values("entry")
    states = (entry.published_state for entry in Entry.objects.filter(type="city", key__in=keys))
    return {(int(state["id"]), state["name"], state["latitude"], state["population"]) for state in states}


def test_a_scheduled_reconciliation_finds_only_the_lost_deletes_while_5000_edits_go_on(
    source, run_loop, administrator, settings
):
    settings.CELERY_TASK_ALWAYS_EAGER = False
    source.execute("INSERT INTO cities SELECT n, 'C', 1, 1, 0, 0, 'UTC', n FROM generate_series(201, 2000) AS n")
    send_messages(f"{source.topic_prefix}.signals", [("another connector", "{}")])
    source.start_connector(incremental_snapshot_chunk_size=50, topic_creation_default_partitions=3,
                           topic_creation_default_replication_factor=1)  # fmt: skip
    run_loop(run_consumer)
    wait_for(lambda: get_totals("city", "live")["live"] == 2000)
    # The publication does not send these deletes, as during an outage of the connector that lost its slot.
    source.execute("ALTER PUBLICATION dbz_publication SET (publish = 'insert, update')")
    source.execute("DELETE FROM cities WHERE id IN (1, 100, 200)")
    source.execute("ALTER PUBLICATION dbz_publication SET (publish = 'insert, update, delete')")
    set_schedule(list_name="city", timing=parse_timing(every=1, period="days"), acting_user=administrator)
    SourceState.objects.update(scheduled_at=F("scheduled_at") - timedelta(days=1))

    tasks.start_scheduled_runs()
    run = ResyncRun.objects.get()
    advance_jobs()
    with edit_cities_randomly(source, 5000):
        wait_until(lambda: advance_jobs(run) != "running", timeout=TIMEOUT_SECONDS, interval=1)
        recommended_ids = set(run.candidates.filter(recommendation="archive").values_list("external_id", flat=True))
        silent_ids = set(run.candidates.filter(finding="counts_met").values_list("external_id", flat=True))

    assert run.status == "awaiting_review", run.failure
    assert silent_ids == {"1", "100", "200"} < recommended_ids
    source.execute("UPDATE cities SET name = 'Last' WHERE id BETWEEN 2 AND 20")
    rows = set(source.execute("SELECT id, name, latitude::float8, population::int FROM cities"))
    wait_for(lambda: {city for city in read_undeleted_cities() if str(city[0]) not in silent_ids} == rows)
    advance_jobs()
    tasks.check_alerts()
    archive_ids = run.candidates.filter(recommendation="archive").values_list("external_id", flat=True)
    assert {id for id, *_ in rows}.isdisjoint(map(int, archive_ids))
    assert get_open_alerts().filter(kind="scheduled_run_found_candidates").exists()
    assert not DeadLetter.objects.exists()
