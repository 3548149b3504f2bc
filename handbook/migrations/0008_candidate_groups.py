import django.contrib.postgres.indexes
from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [
        ("handbook", "0007_candidate_search"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="candidate",
            index=django.contrib.postgres.indexes.SpGistIndex(fields=["group_value"], name="candidate_by_group"),
        ),
    ]
