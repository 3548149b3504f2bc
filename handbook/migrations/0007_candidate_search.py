from django.db import migrations, models

COPY_SEARCH_NAMES = """
UPDATE handbook_candidate SET search_name = entry.search_name FROM handbook_entry AS entry WHERE entry.key = entry_id
"""


class Migration(migrations.Migration):
    dependencies = [("handbook", "0006_sources")]
    operations = [
        migrations.AddField(
            "candidate", "search_name", models.TextField(db_collation="C", default=""), preserve_default=False
        ),
        migrations.AddIndex("candidate", models.Index(name="candidate_in_run_order", fields=["run", "id"])),
        migrations.RunSQL(COPY_SEARCH_NAMES, migrations.RunSQL.noop),
    ]
