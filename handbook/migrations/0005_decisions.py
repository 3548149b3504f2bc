"""Successors, usage, approvals and downstream lag. The lists' SQL views are created after the last migration."""

import django.contrib.postgres.fields
import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("handbook", "0004_list_data"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="DownstreamLag",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("lag_by_group", models.JSONField(default=dict)),
                ("problem", models.TextField(blank=True)),
                ("measured_at", models.DateTimeField()),
            ],
        ),
        migrations.AddField(
            model_name="candidate",
            name="twin_reason",
            field=models.TextField(
                choices=[
                    ("key_changed", "The source changed its key"),
                    ("same_code", "It claims the same unique value"),
                    ("same_name", "It has the same name"),
                    ("similar_name", "It has a similar name at the same coordinates"),
                ],
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="candidate",
            name="usage_count",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="decision",
            name="approved_by",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="decision",
            name="replaces_with_twin",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="decision",
            name="summary",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AddField(
            model_name="liststate",
            name="usage_counted_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AlterField(
            model_name="candidate",
            name="twin",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="handbook.entry",
            ),
        ),
        migrations.CreateModel(
            name="Approval",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.TextField(
                        choices=[
                            ("entries", "Archive entries"),
                            ("candidates", "Archive candidates"),
                            ("definition", "Raise or remove a threshold"),
                        ]
                    ),
                ),
                ("summary", models.TextField()),
                ("cause", models.TextField(verbose_name="why it needs approval")),
                ("requested_at", models.DateTimeField()),
                ("reason", models.TextField(blank=True)),
                ("entry_keys", django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list)),
                ("replaced_by", models.TextField(null=True)),
                (
                    "candidate_ids",
                    django.contrib.postgres.fields.ArrayField(base_field=models.BigIntegerField(), default=list),
                ),
                ("replaces_with_twin", models.BooleanField(default=False)),
                ("old_definition", models.TextField(blank=True)),
                ("new_definition", models.TextField(blank=True)),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("pending", "Pending"),
                            ("approved", "Approved"),
                            ("rejected", "Rejected"),
                            ("withdrawn", "Withdrawn"),
                        ],
                        default="pending",
                    ),
                ),
                ("closed_at", models.DateTimeField(null=True)),
                ("closing_reason", models.TextField(blank=True)),
                (
                    "closed_by",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "requested_by",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="approvals",
                        to="handbook.resyncrun",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="UnapprovedArchive",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("type", models.TextField()),
                ("entry_count", models.IntegerField()),
                ("archived_at", models.DateTimeField()),
            ],
            options={
                "indexes": [models.Index(fields=["type", "archived_at"], name="unapproved_archive_by_time")],
            },
        ),
        migrations.RunSQL(
            "UPDATE handbook_candidate SET twin_reason = 'same_name' WHERE twin_id IS NOT NULL", migrations.RunSQL.noop
        ),
    ]
