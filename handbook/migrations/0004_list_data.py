"""Seeds the built-in lists, moves their rows to the storage that all lists share, and drops the old columns."""

import tomllib
from importlib.resources import files
from typing import Any

import django.contrib.postgres.indexes
import orjson
from django.db import migrations, models

# The order of an old waiting event's `content`. Only regions and cities could wait.
CONTENT_FIELDS = {
    "region": ("name", "country_id", "code"),
    "city": ("name", "country_id", "region_id", "latitude", "longitude", "timezone", "population"),
}
MOVE_ROWS = (files("handbook.migrations") / "sql" / "0004_move_rows.sql").read_text(encoding="utf-8")
# The rewrite drops the old columns' data and the free half of each page.
COMPACT_ENTRIES = """
ALTER TABLE handbook_entry RESET (fillfactor);
CLUSTER handbook_entry USING handbook_entry_pkey;
ALTER TABLE handbook_entry SET WITHOUT CLUSTER;
"""


def seed_lists(apps: Any, schema_editor: Any) -> None:
    documents = tomllib.loads((files("handbook.definitions") / "built_in.toml").read_text(encoding="utf-8"))
    for position, (name, document) in enumerate(documents.items()):
        definition = orjson.dumps({"name": name, **document}).decode()
        apps.get_model("handbook", "ReferenceList").objects.create(name=name, position=position, definition=definition)
    apps.get_model("handbook", "CatalogRevision").objects.create(pk=1)


def convert_waiting_events(apps: Any, schema_editor: Any) -> None:
    rows = apps.get_model("handbook", "WaitingEvent").objects
    last_id = 0
    while batch := list(rows.filter(pk__gt=last_id).order_by("pk")[:5_000]):
        for row in batch:
            event = _convert_event(orjson.loads(row.event))
            row.key, row.event = event["key"], orjson.dumps(event).decode()
        rows.bulk_create(batch, update_conflicts=True, unique_fields=["id"], update_fields=["key", "event"])
        last_id = batch[-1].pk


def _convert_event(old: dict[str, Any]) -> dict[str, Any]:
    event = {name: old[name] for name in ("type", "key", "version", "event_id", "cause", "actor_id", "arrival")}
    event["values"] = dict(zip(CONTENT_FIELDS[old["type"]], old["content"], strict=True))
    event["message_time"] = old["message_time"] if old["message_time"] <= old["arrival"] // 1000 else None
    # Any number that differs from every other event's: it only means that this one is not recognized as a repeat.
    event["digest"] = old["arrival"]
    if old["region_content"]:
        values = dict(zip(CONTENT_FIELDS["region"], old["region_content"], strict=True))
        event["embedded"] = [{"type": "region", "key": old["region_key"], "values": values, "digest": -old["arrival"]}]
    return event


class Migration(migrations.Migration):
    dependencies = [("handbook", "0003_lists")]
    operations = [
        migrations.RunPython(seed_lists),
        migrations.RunPython(convert_waiting_events),
        migrations.RunSQL([MOVE_ROWS]),
        migrations.DeleteModel(
            name="StrayMark",
        ),
        migrations.DeleteModel(
            name="City",
        ),
        migrations.DeleteModel(
            name="Country",
        ),
        migrations.DeleteModel(
            name="Currency",
        ),
        migrations.DeleteModel(
            name="Language",
        ),
        migrations.DeleteModel(
            name="Region",
        ),
        migrations.RemoveField(
            model_name="candidate",
            name="country",
        ),
        migrations.RemoveField(
            model_name="publisherstate",
            name="attempted_id",
        ),
        migrations.RemoveField(
            model_name="publisherstate",
            name="dead_letter_id",
        ),
        migrations.AddConstraint(
            model_name="waitingevent",
            constraint=models.UniqueConstraint(fields=("key",), name="one_waiting_event_per_key"),
        ),
        migrations.RemoveField(
            model_name="entry",
            name="alpha2",
        ),
        migrations.RemoveField(
            model_name="entry",
            name="alpha3",
        ),
        migrations.RemoveField(
            model_name="entry",
            name="arrival",
        ),
        migrations.RemoveField(
            model_name="entry",
            name="code",
        ),
        migrations.RemoveField(
            model_name="entry",
            name="country_id",
        ),
        migrations.RemoveField(
            model_name="entry",
            name="deleted_at_source",
        ),
        migrations.RemoveField(
            model_name="entry",
            name="last_event_at",
        ),
        migrations.RemoveField(
            model_name="entry",
            name="last_event_id",
        ),
        migrations.RemoveField(
            model_name="entry",
            name="latitude",
        ),
        migrations.RemoveField(
            model_name="entry",
            name="longitude",
        ),
        migrations.RemoveField(
            model_name="entry",
            name="message_time",
        ),
        migrations.RemoveField(
            model_name="entry",
            name="minor_units",
        ),
        migrations.RemoveField(
            model_name="entry",
            name="native_name",
        ),
        migrations.RemoveField(
            model_name="entry",
            name="numeric",
        ),
        migrations.RemoveField(
            model_name="entry",
            name="population",
        ),
        migrations.RemoveField(
            model_name="entry",
            name="region_id",
        ),
        migrations.RemoveField(
            model_name="entry",
            name="source_version",
        ),
        migrations.RemoveField(
            model_name="entry",
            name="symbol",
        ),
        migrations.RemoveField(
            model_name="entry",
            name="timezone",
        ),
        migrations.RunSQL([COMPACT_ENTRIES]),
        migrations.AddIndex(
            model_name="entry",
            index=django.contrib.postgres.indexes.GinIndex(
                condition=models.Q(("search_aliases__isnull", False)),
                fields=["search_aliases"],
                name="entry_by_part_of_alias",
                opclasses=["gin_trgm_ops"],
            ),
        ),
        migrations.AddIndex(
            model_name="entry",
            index=django.contrib.postgres.indexes.GinIndex(fields=["tags"], name="entry_by_tag"),
        ),
        migrations.RunSQL("ANALYZE handbook_entry, handbook_syncstate"),
    ]
