from django.db import migrations, models

# `pulled_at` is a parameter, since PostgreSQL inlines no function that has a subquery.
RECEIVED_AT = """
CREATE FUNCTION handbook_received_at(last_event_at timestamptz, row_digest bigint, pulled_at timestamptz)
RETURNS timestamptz LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN row_digest IS NULL THEN last_event_at ELSE greatest(last_event_at, pulled_at) END
"""


class Migration(migrations.Migration):
    dependencies = [("handbook", "0008_candidate_groups")]
    operations = [
        migrations.AddField("syncstate", "row_digest", models.BigIntegerField(null=True)),
        migrations.RunSQL(RECEIVED_AT, "DROP FUNCTION handbook_received_at"),
        # Room on its page lets an entry change without touching five indexes, unless its name or tags change.
        migrations.RunSQL("ALTER TABLE handbook_entry SET (fillfactor = 90)", migrations.RunSQL.noop),
    ]
