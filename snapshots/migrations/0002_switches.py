from typing import Any

from django.db import migrations

SWITCHES = [
    ("snapshots.handbook", True, "Send the handbook's snapshot every night."),
    ("snapshots.orders", False, "Send the simulated shop's snapshot every night, catching up from day 0."),
]


def add_switches(apps: Any, schema_editor: Any) -> None:
    for name, active, note in SWITCHES:
        apps.get_model("waffle", "Switch").objects.get_or_create(name=name, defaults={"active": active, "note": note})


class Migration(migrations.Migration):
    dependencies = [("snapshots", "0001_initial"), ("waffle", "0004_update_everyone_nullbooleanfield")]

    operations = [migrations.RunPython(add_switches, migrations.RunPython.noop)]
