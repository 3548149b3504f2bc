import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("entities", "0002_faulty_records"),
    ]

    operations = [
        migrations.CreateModel(
            name="RowCacheRun",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "fingerprint",
                    models.TextField(
                        help_text="Of the definition, linked lists and options that the rows were read with."
                    ),
                ),
                (
                    "notation",
                    models.JSONField(
                        help_text="The decimal mark and date order that were detected, if any was needed."
                    ),
                ),
                (
                    "file_digest",
                    models.TextField(blank=True, help_text="Of the file and its options, if every row was accepted."),
                ),
                ("row_count", models.IntegerField()),
                ("entries", models.BinaryField()),
            ],
        ),
        migrations.AddIndex(
            model_name="record",
            index=models.Index(condition=models.Q(("quality", None)), fields=["entity_type"], name="unscored_records"),
        ),
        migrations.AddField(
            model_name="rowcacherun",
            name="source",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="row_cache_runs", to="entities.recordsource"
            ),
        ),
    ]
