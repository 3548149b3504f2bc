from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("handbook", "0005_decisions"),
    ]

    operations = [
        migrations.CreateModel(
            name="SourceState",
            fields=[
                ("type", models.TextField(primary_key=True, serialize=False)),
                ("encrypted_secret", models.TextField(blank=True)),
                ("secret_scope", models.TextField(blank=True)),
                ("timing", models.JSONField(null=True)),
                ("scheduled_at", models.DateTimeField(null=True)),
                ("schedule_error", models.TextField(blank=True)),
                ("pull_job_id", models.BigIntegerField(null=True)),
                ("is_pulling", models.BooleanField(default=False)),
                ("pull_error", models.TextField(blank=True)),
                ("pulled_at", models.DateTimeField(null=True)),
                ("row_count", models.BigIntegerField(null=True)),
                ("conditional_headers", models.JSONField(default=dict)),
                ("content_digest", models.TextField(blank=True)),
                ("replica_fingerprint", models.TextField(blank=True)),
            ],
        ),
        migrations.AddField(
            model_name="liststate",
            name="truncation_stream",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="liststate",
            name="truncation_time",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="resyncrun",
            name="is_scheduled",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="resyncrun",
            name="job_id",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AlterField(
            model_name="resyncrun",
            name="closed_by",
            field=models.TextField(
                blank=True,
                choices=[
                    ("quiet", "after the quiet period"),
                    ("timeout", "on timeout"),
                    ("source", "when the source had sent everything"),
                    ("hand", "by hand"),
                    ("cancellation", "when the run was cancelled"),
                ],
            ),
        ),
    ]
