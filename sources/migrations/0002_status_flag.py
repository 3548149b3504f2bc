from typing import Any

from django.db import migrations


def switch_on(apps: Any, schema_editor: Any) -> None:
    apps.get_model("waffle", "Switch").objects.get_or_create(
        name="source.registry-status", defaults={"active": True, "note": "Record each source's registry status."}
    )


class Migration(migrations.Migration):
    dependencies = [("sources", "0001_initial"), ("waffle", "0004_update_everyone_nullbooleanfield")]
    operations = [migrations.RunPython(switch_on)]
