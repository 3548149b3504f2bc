from typing import Any

from django.contrib.auth.hashers import make_password
from django.db import migrations

ROLES = {
    "Viewer": ["view"],
    "Operator": ["view", "operate"],
    "Administrator": ["view", "operate", "administer", "decide"],
}


def create_roles(apps: Any, schema_editor: Any) -> None:
    # Django creates permissions only after all migrations have run, too late for the groups.
    content_type, _ = apps.get_model("contenttypes", "ContentType").objects.get_or_create(
        app_label="core", model="role"
    )
    permissions = {
        codename: apps.get_model("auth", "Permission").objects.create(
            content_type=content_type, codename=codename, name=name
        )
        for codename, name in apps.get_model("core", "Role")._meta.permissions
    }
    for role, codenames in ROLES.items():
        group = apps.get_model("auth", "Group").objects.create(name=role)
        group.permissions.set(permissions[codename] for codename in codenames)
    system = apps.get_model("auth", "User").objects.create(username="system", password=make_password(None))
    system.user_permissions.set(permissions[codename] for codename in ("view", "operate", "administer"))


READ_ONLY_AUDIT_TRAIL = """
CREATE FUNCTION core_refuse_audit_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'The audit trail is read-only.';
END $$;
CREATE TRIGGER read_only BEFORE UPDATE OR DELETE ON core_auditevent
FOR EACH ROW EXECUTE FUNCTION core_refuse_audit_change();
"""


class Migration(migrations.Migration):
    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        ("contenttypes", "0002_remove_content_type_name"),
        ("core", "0001_initial"),
    ]
    operations = [migrations.RunPython(create_roles), migrations.RunSQL([READ_ONLY_AUDIT_TRAIL])]
