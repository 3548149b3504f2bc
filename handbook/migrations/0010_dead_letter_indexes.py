import django.contrib.postgres.indexes
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("handbook", "0009_row_digests"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="deadletter",
            index=django.contrib.postgres.indexes.GinIndex(
                condition=models.Q(("event__isnull", False)),
                fastupdate=False,
                fields=["owner_keys"],
                name="blocked_by_owner",
            ),
        ),
        migrations.AddIndex(
            model_name="deadletter",
            index=models.Index(condition=models.Q(("status", "open")), fields=["id"], name="open_dead_letter_in_order"),
        ),
    ]
