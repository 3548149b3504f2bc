from importlib.resources import files

import django.db.models.deletion
from django.db import migrations, models

SQL_FILE = files("ingestion.entities.migrations") / "sql" / "0005_unresolved_assertions.sql"


class Migration(migrations.Migration):
    dependencies = [("entities", "0004_entry_attributes")]
    operations = [
        migrations.CreateModel(
            name="UnresolvedAssertion",
            fields=[
                (
                    "assertion",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="unresolved",
                        serialize=False,
                        to="entities.assertion",
                    ),
                ),
            ],
        ),
        migrations.RunSQL([SQL_FILE.read_text(encoding="utf-8")]),
    ]
