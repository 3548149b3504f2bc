import datetime as dt
import io
from contextlib import closing

import msgspec
import orjson
from django.core.management import call_command
from waffle.models import Switch

from core.alerts import get_open_alerts
from handbook.consumer.decoding import get_decoder
from handbook.models import Change
from handbook.replica.writer import open_writer
from snapshots.config import Dataset, SnapshotConfig
from snapshots.generator import SnapshotGenerator
from snapshots.models import Delivery


def build_orders_config(**changes):
    return msgspec.structs.replace(SnapshotConfig.from_settings(Dataset.ORDERS), **changes)


def generate_content(config, day):
    file = io.BytesIO()
    with closing(SnapshotGenerator(config)) as generator:
        generator.generate_snapshot(day, file)
    return file.getvalue()


def run_snapshot_command(*arguments):
    """Run `refdesk snapshot` in this process, and return the snapshots that it reports."""
    output = io.StringIO()
    call_command("snapshot", *map(str, arguments), "--json", stdout=output)
    return orjson.loads(output.getvalue())["snapshots"]


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def apply_event(list_name, **event):
    with open_writer([list_name]) as writer:
        message = get_decoder(writer.catalog, list_name).decode_message(None, orjson.dumps(event))
        assert writer.apply_messages([message]) == []


def backdate_history(day):
    """Make the handbook's changes so far look as if they were made at noon on that day."""
    Change.objects.update(occurred_at=build_orders_config().get_day_end(day) - dt.timedelta(hours=12))


def set_schedule_switch(dataset, *, on):
    flag = Switch.objects.get(name=f"snapshots.{dataset}")
    flag.active = on
    flag.save()


def get_outcomes():
    return list(Delivery.objects.order_by("id").values_list("snapshot__day", "outcome"))


def get_alert_kinds():
    return sorted(get_open_alerts().values_list("kind", flat=True))
