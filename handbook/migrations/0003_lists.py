"""User-defined lists: the schema that the next migration fills, and the names that change."""

import uuid

import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.db.models.deletion
import django.db.models.functions.datetime
from django.conf import settings
from django.db import migrations, models

CHANGE_LOG_LOCK = """
ALTER FUNCTION handbook_lock_replica RENAME TO handbook_lock_change_log;

CREATE OR REPLACE FUNCTION handbook_lock_before_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM handbook_lock_change_log();
    RETURN NULL;
END $$;
"""


class Migration(migrations.Migration):
    dependencies = [("handbook", "0002_storage"), migrations.swappable_dependency(settings.AUTH_USER_MODEL)]
    operations = [
        migrations.RunSQL([CHANGE_LOG_LOCK]),
        migrations.RenameModel("Publication", "PublisherState"),
        migrations.RenameField("Activity", "backwards", "version_regressions"),
        migrations.RenameField("ListState", "backwards", "version_regressions"),
        migrations.RenameField("RunProgress", "backwards", "version_regressions"),
        migrations.RenameField("Candidate", "country_lost_many", "group_exceeds_missing_threshold"),
        migrations.RenameField("DeadLetter", "code_holders", "owner_keys"),
        migrations.RenameField("ResyncRun", "last_first_sighting_at", "last_new_key_at"),
        migrations.RenameField("ResyncRun", "closed_while_arriving", "closed_during_ingestion"),
        migrations.RenameField("SourceTopic", "surveyed_at", "watermarks_fetched_at"),
        migrations.AddField("Entry", "state", models.TextField(default=""), preserve_default=False),
        migrations.AddField(
            "Entry",
            "tags",
            django.contrib.postgres.fields.ArrayField(models.TextField(db_collation="C"), default=list),
            preserve_default=False,
        ),
        migrations.AddField(
            "WaitingEvent", "key", models.TextField(db_collation="C", default=""), preserve_default=False
        ),
        migrations.CreateModel(
            name="CatalogRevision",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("revision", models.UUIDField(default=uuid.uuid4)),
            ],
        ),
        migrations.CreateModel(
            name="Conflict",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("type", models.TextField(verbose_name="list")),
                ("key", models.TextField(db_collation="C")),
                ("name", models.TextField()),
                (
                    "kind",
                    models.TextField(
                        choices=[
                            ("lower_version", "The source sent other values under a lower version."),
                            (
                                "repeated_state",
                                "The source repeated a state from before a delete, archive or version reset.",
                            ),
                        ]
                    ),
                ),
                ("event", models.TextField()),
                (
                    "replaced_digests",
                    django.contrib.postgres.fields.ArrayField(base_field=models.BigIntegerField(), default=list),
                ),
                ("opened_at", models.DateTimeField()),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("open", "Open"),
                            ("accepted", "Accepted"),
                            ("dismissed", "Dismissed"),
                            ("settled", "Settled by a later event"),
                        ],
                        default="open",
                    ),
                ),
                ("batch_id", models.UUIDField(null=True)),
                ("closed_at", models.DateTimeField(null=True)),
                ("reason", models.TextField(blank=True)),
            ],
        ),
        migrations.CreateModel(
            name="PublishedTopic",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("topic_id", models.TextField()),
                ("end_offsets", models.JSONField(default=dict)),
            ],
        ),
        migrations.CreateModel(
            name="ReferenceList",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("position", models.IntegerField()),
                ("definition", models.TextField()),
                ("updated_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
            ],
            options={
                "verbose_name": "list",
                "ordering": ["position"],
            },
        ),
        migrations.CreateModel(
            name="SyncState",
            fields=[
                (
                    "entry",
                    models.OneToOneField(
                        db_column="key",
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="sync_state",
                        serialize=False,
                        to="handbook.entry",
                    ),
                ),
                ("has_entry", models.BooleanField()),
                ("digest", models.BigIntegerField(null=True)),
                ("source_version", models.BigIntegerField(null=True)),
                ("version_was_reset", models.BooleanField(db_default=False)),
                ("stream", models.BigIntegerField(null=True)),
                ("message_time", models.BigIntegerField(null=True)),
                ("arrival", models.BigIntegerField(db_default=0)),
                ("last_event_id", models.TextField(null=True)),
                ("last_event_at", models.DateTimeField(null=True, verbose_name="last received")),
                ("previous_event_at", models.DateTimeField(null=True)),
                ("appeared_at", models.DateTimeField(null=True)),
                ("archived_at", models.DateTimeField(null=True)),
                ("follows_delete", models.BooleanField(db_default=False)),
                ("deleted_at_source", models.DateTimeField(null=True)),
                ("published_version", models.IntegerField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="UniqueValue",
            fields=[
                ("tag", models.TextField(db_collation="C", primary_key=True, serialize=False)),
            ],
        ),
        migrations.RemoveConstraint(
            model_name="entry",
            name="one_holder_of_code",
        ),
        migrations.RemoveConstraint(
            model_name="entry",
            name="one_holder_of_alpha2",
        ),
        migrations.RemoveConstraint(
            model_name="entry",
            name="one_holder_of_alpha3",
        ),
        migrations.RemoveConstraint(
            model_name="entry",
            name="one_holder_of_numeric",
        ),
        migrations.RemoveConstraint(
            model_name="resyncrun",
            name="one_active_run",
        ),
        migrations.RemoveIndex(
            model_name="entry",
            name="entry_by_country",
        ),
        migrations.RemoveIndex(
            model_name="entry",
            name="entry_by_region",
        ),
        migrations.RemoveIndex(
            model_name="entry",
            name="entry_deleted",
        ),
        migrations.RenameIndex(
            model_name="deadletter",
            new_name="open_dead_letter_by_entry",
            old_name="open_letter_by_entry",
        ),
        migrations.RenameIndex(
            model_name="deadletter",
            new_name="dead_letter_by_replay",
            old_name="letter_by_replay",
        ),
        migrations.AddField(
            model_name="candidate",
            name="created_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="candidate",
            name="group_name",
            field=models.TextField(null=True),
        ),
        migrations.AddField(
            model_name="candidate",
            name="group_value",
            field=models.TextField(null=True),
        ),
        migrations.AddField(
            model_name="change",
            name="previous_source_version",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="change",
            name="source_version",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="deadletter",
            name="event",
            field=models.TextField(null=True),
        ),
        migrations.AddField(
            model_name="deadletter",
            name="is_flat_row",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddField(
            model_name="deadletter",
            name="is_published",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddField(
            model_name="deadletter",
            name="stream",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="deadletter",
            name="version",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="entry",
            name="search_aliases",
            field=models.TextField(db_collation="C", null=True),
        ),
        migrations.AddField(
            model_name="liststate",
            name="cleared_fields",
            field=models.JSONField(db_default={}, default=dict),
        ),
        migrations.AddField(
            model_name="liststate",
            name="cycle_suspects",
            field=models.JSONField(db_default=[], default=list),
        ),
        migrations.AddField(
            model_name="liststate",
            name="has_unassessed_deletes",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddField(
            model_name="runprogress",
            name="new_when_counted",
            field=models.BigIntegerField(db_default=0),
        ),
        migrations.AddField(
            model_name="runprogress",
            name="rejected_rows",
            field=models.BigIntegerField(db_default=0),
        ),
        migrations.AddField(
            model_name="sourcetopic",
            name="checkpoints",
            field=models.JSONField(db_default={}, default=dict),
        ),
        migrations.AddField(
            model_name="sourcetopic",
            name="epoch",
            field=models.IntegerField(db_default=0),
        ),
        migrations.AddField(
            model_name="sourcetopic",
            name="error",
            field=models.TextField(blank=True, db_default=""),
        ),
        migrations.AlterField(
            model_name="candidate",
            name="finding",
            field=models.TextField(
                choices=[
                    ("sent_since", "The source has sent it since the window opened."),
                    ("deleted", "The source sent a delete for it."),
                    ("timed_out", "The window timed out, so the re-emission may be partial."),
                    ("closed_early", "The window was closed by hand while entries were still arriving."),
                    ("short_of_counts", "Fewer entries arrived than the source says it has."),
                    ("unread_letters", "An open dead letter has no readable id, and may be this entry."),
                    ("type_missing", "Over 10% of this list is missing."),
                    ("run_missing", "Over a third of all the run's entries are missing."),
                    ("country_missing", "Over 10% of the entries in its group are missing."),
                    ("live_children", "It has live children that are not candidates."),
                    ("region_of_cities", "It arrives only inside other entries, so it may merely have lost those."),
                    ("counts_met", "As many entries arrived as the source says it has, and this was not among them."),
                    ("code_claimed", "A dead letter claims one of its unique values."),
                    ("silence", "The source did not send it. Silence alone does not prove a deletion."),
                ],
                verbose_name="evidence",
            ),
        ),
        migrations.AlterField(
            model_name="candidate",
            name="last_event_at",
            field=models.DateTimeField(null=True, verbose_name="last received"),
        ),
        migrations.AlterField(
            model_name="candidate",
            name="resolution",
            field=models.TextField(
                choices=[
                    ("pending", "Pending"),
                    ("archived", "Archived"),
                    ("kept", "Kept"),
                    ("withdrawn", "Withdrawn"),
                ],
                default="pending",
            ),
        ),
        migrations.AlterField(
            model_name="candidate",
            name="run",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="candidates",
                to="handbook.resyncrun",
            ),
        ),
        migrations.AlterField(
            model_name="candidate",
            name="type",
            field=models.TextField(verbose_name="list"),
        ),
        migrations.AlterField(
            model_name="change",
            name="cause",
            field=models.TextField(
                choices=[
                    ("source", "Event from the source"),
                    ("file", "File load"),
                    ("reemission_file", "File given to a resync"),
                    ("replay", "Replayed dead letter"),
                    ("conflict", "Accepted conflict"),
                    ("archived", "Archived"),
                    ("restored", "Restored"),
                    ("redefined", "Change of the list's definition"),
                    ("republished", "Republished"),
                ]
            ),
        ),
        migrations.AlterField(
            model_name="deadletter",
            name="message_time",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AlterField(
            model_name="deadletter",
            name="type",
            field=models.TextField(verbose_name="list"),
        ),
        migrations.AlterField(
            model_name="decision",
            name="resolution",
            field=models.TextField(
                choices=[("pending", "Pending"), ("archived", "Archived"), ("kept", "Kept"), ("withdrawn", "Withdrawn")]
            ),
        ),
        migrations.AlterField(
            model_name="decision",
            name="run",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="decisions",
                to="handbook.resyncrun",
            ),
        ),
        migrations.AlterField(
            model_name="entry",
            name="type",
            field=models.TextField(db_collation="C", verbose_name="list"),
        ),
        migrations.AlterField(
            model_name="liststate",
            name="type",
            field=models.TextField(primary_key=True, serialize=False),
        ),
        migrations.AlterField(
            model_name="resyncrun",
            name="types",
            field=django.contrib.postgres.fields.ArrayField(base_field=models.TextField()),
        ),
        migrations.AlterField(
            model_name="runprogress",
            name="type",
            field=models.TextField(),
        ),
        migrations.AlterField(
            model_name="waitingevent",
            name="type",
            field=models.TextField(verbose_name="list"),
        ),
        migrations.AddIndex(
            model_name="deadletter",
            index=models.Index(
                condition=models.Q(("is_published", False)), fields=["id"], name="unpublished_dead_letter"
            ),
        ),
        migrations.AddIndex(
            model_name="resyncrun",
            index=models.Index(
                condition=models.Q(("status__in", ("running", "awaiting_review"))), fields=["id"], name="active_runs"
            ),
        ),
        migrations.AddConstraint(
            model_name="candidate",
            constraint=models.UniqueConstraint(
                condition=models.Q(("resolution", "pending"), ("run", None)),
                fields=("entry",),
                name="one_queued_delete_per_entry",
            ),
        ),
        migrations.AddField(
            model_name="conflict",
            name="closed_by",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="referencelist",
            name="automatic_archiver",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddIndex(
            model_name="syncstate",
            index=models.Index(condition=models.Q(("has_entry", False)), fields=["entry"], name="sync_without_entry"),
        ),
        migrations.AddIndex(
            model_name="syncstate",
            index=models.Index(
                condition=models.Q(("deleted_at_source__isnull", False)), fields=["entry"], name="sync_deleted"
            ),
        ),
        migrations.AddField(
            model_name="uniquevalue",
            name="entry",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="handbook.entry",
            ),
        ),
        migrations.AddConstraint(
            model_name="conflict",
            constraint=models.UniqueConstraint(
                condition=models.Q(("status", "open")), fields=("key",), name="one_open_conflict"
            ),
        ),
    ]
