import django.contrib.postgres.indexes
import django.db.models.functions.text
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        # Creates the pg_trgm extension.
        ("handbook", "0001_initial"),
        ("sources", "0002_status_flag"),
        ("sweeps", "0004_existing_sources"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="offer",
            index=django.contrib.postgres.indexes.GinIndex(
                django.contrib.postgres.indexes.OpClass(
                    django.db.models.functions.text.Upper(
                        models.Func(
                            "sku", template='(%(expressions)s COLLATE "default")', output_field=models.TextField()
                        )
                    ),
                    "gin_trgm_ops",
                ),
                django.contrib.postgres.indexes.OpClass(django.db.models.functions.text.Upper("name"), "gin_trgm_ops"),
                name="offer_search",
            ),
        ),
    ]
