from typing import Any

from django.db import migrations

REPLICA_LOCK = """
CREATE FUNCTION handbook_lock_replica() RETURNS timestamptz LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended('refdesk:handbook:replica', 0));
    RETURN clock_timestamp();
END $$;

CREATE FUNCTION handbook_lock_before_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM handbook_lock_replica();
    RETURN NULL;
END $$;

CREATE TRIGGER ids_follow_commits BEFORE INSERT ON handbook_change
FOR EACH STATEMENT EXECUTE FUNCTION handbook_lock_before_change();
"""


def create_singletons(apps: Any, schema_editor: Any) -> None:
    apps.get_model("handbook", "Publication").objects.create(pk=1)
    for entry_type in ("country", "region", "city", "currency", "language"):
        apps.get_model("handbook", "ListState").objects.create(type=entry_type)


class Migration(migrations.Migration):
    dependencies = [("handbook", "0001_initial")]
    operations = [
        migrations.RunSQL("ALTER TABLE handbook_entry SET (fillfactor = 50)"),
        migrations.RunSQL([REPLICA_LOCK]),
        migrations.RunPython(create_singletons),
    ]
