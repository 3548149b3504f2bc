"""A source that sends straight to the consumer's batch processor, and shorthands for lists and runs."""

import itertools
from datetime import timedelta

import orjson
from confluent_kafka import Message
from django.db.models import F
from django.utils import timezone

from core.accounts.roles import get_system_user
from handbook.consumer.batch import decode_batch, process_batch
from handbook.consumer.decoding import get_decoder
from handbook.definitions.catalog import get_catalog
from handbook.definitions.format import parse_toml
from handbook.models import Change, Entry, ListState, ResyncRun, SourceTopic, SyncState
from handbook.monitoring.status import get_consumer_status, get_list_statuses
from handbook.replica.writer import open_writer
from handbook.services import definitions, runs

RUNS = "admin/handbook/resync-runs"
_offsets = itertools.count()
_milliseconds = itertools.count(1_700_000_000_000)


def define_list(toml, acting_user=None):
    return definitions.define_list(definition=parse_toml(toml), acting_user=acting_user or get_system_user())


def make_message(list_name, value, *, key=None, time=None, partition=0, headers=None):
    """`time` is in milliseconds. By default each message is later than the one made before it."""
    if isinstance(value, dict):
        key, value = value.get("id") if key is None else key, orjson.dumps(value)
    return {
        "list_name": list_name,
        "partition": partition,
        "key": key if key is None or isinstance(key, bytes) else str(key).encode(),
        "value": value,
        "timestamp": (1, time or next(_milliseconds)),
        "headers": headers,
    }


def make_tombstone(list_name, id, **options):
    return make_message(list_name, None, key=id, **options)


def make_row(list_name, *, time=None, partition=0, **fields):
    return make_message(list_name, fields, time=time, partition=partition)


def make_country(id="82", name="Germany", alpha2="DE", **fields):
    return make_row("country", id=id, name=name, alpha2=alpha2, **fields)


def make_city(id, name=None, *, country_id="82", **fields):
    return make_row("city", id=id, name=name or f"City {id}", country_id=country_id, **fields)


def make_currency(id, code, numeric=None, **fields):
    return make_row("currency", **{"id": id, "name": f"Money {code}", "code": code, "numeric": numeric, **fields})


def make_region(id="3010", name="Berlin", **fields):
    return {"id": id, "name": name, **fields}


def make_cities(ids, **fields):
    return [make_city(str(id), version=1, **fields) for id in ids]


def deliver_messages(*messages):
    """One batch. A message that was delivered before keeps its offset."""
    catalog, kafka_messages = get_catalog(), []
    for message in messages:
        message.setdefault("offset", next(_offsets))
        fields = dict(message)
        kafka_messages.append(Message(topic=catalog[fields.pop("list_name")].topic, **fields))
    names = {message.topic() for message in kafka_messages}
    SourceTopic.objects.bulk_create([SourceTopic(name=name) for name in names], ignore_conflicts=True)
    process_batch(decode_batch(catalog, kafka_messages), dict.fromkeys(names, 0))


def apply_rows(list_name, *rows):
    """Apply JSON objects as the source's events, without offsets."""
    with open_writer([list_name]) as writer:
        decoder = get_decoder(writer.catalog, list_name)
        assert writer.apply_messages([decoder.decode_message(None, orjson.dumps(row)) for row in rows]) == []


def get_entry(key):
    return Entry.objects.get(pk=key)


def get_state(key):
    """The entry's published state, as a dictionary."""
    return get_entry(key).published_state


def get_sync_state(key):
    return SyncState.objects.get(pk=key)


def get_published_states(key):
    """Every state of the entry that was given to the publisher."""
    return [orjson.loads(change.state) for change in Change.objects.filter(entry=key).order_by("id")]


def get_totals(list_name, *names):
    return ListState.objects.values(*names).get(type=list_name)


def get_list_status(list_name):
    """As it is while a consumer is alive and has no lag."""
    set_consumer_state()
    catalog = get_catalog()
    return next(item for item in get_list_statuses(catalog, get_consumer_status(catalog)) if item.type == list_name)


def set_consumer_state(*, lag=0, steady_for=timedelta(hours=1), last_heard=timedelta(0)):
    """Store what a consumer's watermark fetch would have."""
    now = timezone.now()
    for name in get_catalog().list_by_topic:
        topic, _ = SourceTopic.objects.get_or_create(name=name)
        topic.end_offsets = {"0": topic.next_offsets.get("0", 0) + lag}
        topic.watermarks_fetched_at = topic.advanced_at = now - last_heard
        topic.caught_up_since = None if lag else now - steady_for
        topic.save()


def start_run(mode="reconciliation", **options):
    return runs.start_run(mode=mode, acting_user=get_system_user(), **options)


def record_reemission(run, **counts):
    runs.record_reemission(run_id=run.pk, counts=counts, acting_user=get_system_user())


def advance_clock(run, minutes, **consumer_state):
    """Move the run and the sync states into the past, then advance the run."""
    names = ["window_started_at", "reemission_recorded_at", "reemission_begun_at", "last_event_at", "last_new_key_at"]
    elapsed = timedelta(minutes=minutes)
    ResyncRun.objects.filter(pk=run.pk).update(**{name: F(name) - elapsed for name in names})
    SyncState.objects.update(last_event_at=F("last_event_at") - elapsed, appeared_at=F("appeared_at") - elapsed)
    set_consumer_state(**consumer_state)
    runs.advance_runs()
    run.refresh_from_db()
    return run


def run_reconciliation(*messages, types=None, **counts):
    """A whole window, closed by the quiet period. The counts are recorded once the source has finished sending."""
    run = start_run(types=types)
    record_reemission(run)
    deliver_messages(*messages)
    if counts:
        record_reemission(run, **counts)
    return advance_clock(run, 11)


def get_findings(run):
    return dict(run.candidates.values_list("entry", "finding"))


def get_recommendations(run):
    return dict(run.candidates.values_list("entry", "recommendation"))
